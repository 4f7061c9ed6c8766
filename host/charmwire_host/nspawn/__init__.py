"""Container machines on this host. The controller runs them, and `ctl` can take them down without it."""
