"""Charms and bundles on their way into a model: finding, packing and uploading them, and applying bundles."""
