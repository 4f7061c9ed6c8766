"""The operating system: files, processes, ports and programs."""
