"""The machine agent and the unit agents inside it."""
