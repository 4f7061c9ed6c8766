"""Calling the controllers: addresses, connections, streams and which versions work together."""
