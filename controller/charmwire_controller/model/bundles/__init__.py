"""Bundles, which declare a model as a whole: applying, exporting and rolling back."""
