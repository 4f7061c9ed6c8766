"""The controller as a process: its store, its gRPC server and its signals, around the core."""
