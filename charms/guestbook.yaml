# Two container machines. It needs LXD, or else root.
applications:
  postgresql:
    charm: ./postgresql
    num_units: 1
    to: [lxd:new]
  guestbook:
    charm: ./guestbook
    num_units: 1
    to: [lxd:new]
relations:
  - [guestbook:db, postgresql:db]
