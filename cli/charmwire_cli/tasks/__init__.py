"""Actions and shell commands: waiting for them, and showing what they did."""
