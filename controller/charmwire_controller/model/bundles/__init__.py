"""Bundles: the model as one declaration, to apply, export and roll back."""
