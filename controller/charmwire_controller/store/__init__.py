"""A key-value store with revisions, watches and leases: one interface, on etcd or SQLite."""
