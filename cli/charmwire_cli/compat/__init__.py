"""What lets tools that were written for Juju and charmcraft run unchanged."""
