"""The `juju` and `charmcraft` programs, for tools that were written for those."""
