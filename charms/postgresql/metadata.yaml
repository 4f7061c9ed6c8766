name: postgresql
summary: Debian's PostgreSQL, under systemd
description: |
  Gives each related application a database and a role, with the password in a secret. They have its address only
  while the server accepts connections. It needs a container or a host of its own, and does not replicate.
provides:
  db:
    interface: example-postgresql
