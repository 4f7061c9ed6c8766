"""Packing a charm: its recipe, its files, its dependencies and its build steps, for the machine that will run it."""
