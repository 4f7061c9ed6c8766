name: pong
summary: Needs ping, which needs it
description: Half of a loop. It offers its own address without waiting, so the loop cannot deadlock.
provides:
  pong:
    interface: example-pong
requires:
  ping:
    interface: example-ping
    limit: 1
