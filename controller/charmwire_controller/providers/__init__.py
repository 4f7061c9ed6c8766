"""Turning Machine records into machines that run an agent, and taking them away again."""
