name: identity
summary: Says who a user is, by asking the database
description: Its clients see it as ready only while its server answers.
provides:
  auth:
    interface: example-identity
requires:
  db:
    interface: example-database
    limit: 1
