"""What a charm's own Python runs for a warm start. This folder goes on its PYTHONPATH, and not on the agent's."""
