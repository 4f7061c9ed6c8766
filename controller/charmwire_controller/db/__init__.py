"""Records on top of the store: a mirror to read from, and transactions to change it with."""
