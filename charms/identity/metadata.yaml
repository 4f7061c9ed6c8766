name: identity
summary: Says who a user is, by asking the database
description: Its workload, not a hook, tells its clients when it is ready.
provides:
  auth:
    interface: example-identity
requires:
  db:
    interface: example-database
    limit: 1
