"""Calling the controllers: the public Client, and the home, credentials and connection under it."""
