name: compute
summary: Runs jobs for the users that identity knows
description: Waits, without failing or polling, until identity says that it is ready.
requires:
  auth:
    interface: example-identity
    limit: 1
