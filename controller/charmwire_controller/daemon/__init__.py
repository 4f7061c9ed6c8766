"""The controller as a process: its store, its server and its signals, around the core."""
