options:
  port:
    type: int
    default: 8103
    description: The port that the server listens on, at the unit's own address.
