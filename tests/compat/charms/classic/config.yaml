options:
  journal:
    description: The file to write to.
  port:
    type: int
    default: 80
