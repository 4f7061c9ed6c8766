"""charmwire has no clouds. Where Juju's commands and reports name one, or its region, it is this host."""

CLOUD = "localhost"
