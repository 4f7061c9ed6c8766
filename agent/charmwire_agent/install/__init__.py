"""What the agent does on a system of its own, a container or a remote host, and never on a local machine."""
