"""The debugger, and the terminals of debug-hooks and debug-code. All of it uses the public API only."""
