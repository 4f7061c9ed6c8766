"""What the controller, the agent and ctl do to a computer: homes, files, processes, builds and containers."""
