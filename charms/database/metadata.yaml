name: database
summary: A table of users, served over HTTP
description: Publishes its URL to every client, whenever they are related.
provides:
  db:
    interface: example-database
