"""Controller administration: bootstrap, start and stop, high availability, backups, upgrades and doctor."""
