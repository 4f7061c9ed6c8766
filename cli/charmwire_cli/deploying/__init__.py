"""From the charms, resources and bundles that a person names to requests."""
