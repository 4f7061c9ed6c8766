"""The probes of `relation-set --while` on a real machine. Each implements `uniter.interface.Probe`."""
