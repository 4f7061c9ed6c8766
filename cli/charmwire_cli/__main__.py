"""`python -m charmwire_cli` is ctl."""

from charmwire_cli.main import main

main()
