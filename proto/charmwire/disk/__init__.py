"""What charmwire keeps on disk: the home, machines' directories, builds and backups."""
