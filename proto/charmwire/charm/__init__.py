"""The files and directives that Juju's users write: charms, bundles, constraints and options."""
