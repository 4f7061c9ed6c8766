options:
  port:
    type: int
    default: 8101
    description: The port that the server listens on, at the unit's own address.
