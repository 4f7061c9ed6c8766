"""Looking after a controller: backups, upgrades, its systemd service and what to do when it is down."""
