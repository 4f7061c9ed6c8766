"""Several controllers on one store: which there should be, their etcd members, and whose turn it is."""
