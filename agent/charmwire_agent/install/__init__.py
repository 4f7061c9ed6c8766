"""What the agent installs on its host: itself, storage mounts, upgrades, and a controller for high availability."""
