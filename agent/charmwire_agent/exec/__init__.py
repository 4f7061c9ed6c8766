"""Running processes, and streaming their input and output to a client for `ctl ssh` and the debugging commands."""
