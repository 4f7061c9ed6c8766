"""High availability: which controllers there should be, their etcd members, and which is the primary."""
