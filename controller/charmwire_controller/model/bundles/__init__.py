"""Bundles, which declare a model as a whole, and the list of changes that can be rolled back."""
