"""Revisioned keys and values: one interface, on etcd, SQLite or memory."""
