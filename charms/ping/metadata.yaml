name: ping
summary: Needs pong, which needs it
description: Half of a loop. It offers its own address without waiting, so the loop cannot deadlock.
provides:
  ping:
    interface: example-ping
requires:
  pong:
    interface: example-pong
    limit: 1
