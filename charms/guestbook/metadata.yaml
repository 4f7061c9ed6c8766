name: guestbook
summary: A web page of rows from PostgreSQL, under systemd
description: GET lists the entries and POST adds one. It needs a container or a host of its own.
requires:
  db:
    interface: example-postgresql
    limit: 1
