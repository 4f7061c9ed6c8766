"""Runs the unit agents' steps on a real machine: each unit's files, and its hooks' environment."""
