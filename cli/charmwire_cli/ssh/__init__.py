"""Reaching machines as computers: adding other hosts, and running shells and copies on any machine."""
