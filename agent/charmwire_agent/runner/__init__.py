"""The real machine behind the unit agents: its processes and its files."""
