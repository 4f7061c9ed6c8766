options:
  port:
    type: int
    default: 8080
    description: The port to serve on.
