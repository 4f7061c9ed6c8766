description: compute needs identity, and identity needs database.
applications:
  database:
    charm: ./database
    num_units: 1
  identity:
    charm: ./identity
    num_units: 1
  compute:
    charm: ./compute
    num_units: 1
relations:
  - [compute:auth, identity:auth]
  - [identity:db, database:db]
