"""Machines that are instances of LXD or Incus, on this host, on a remote server or in a cluster."""
