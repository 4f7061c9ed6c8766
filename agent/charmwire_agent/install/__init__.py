"""What the agent installs on its host: itself, upgrades, storage mounts, proxy settings and an HA controller."""
