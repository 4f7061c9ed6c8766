"""The rules of a model, as pure functions from records and a request to one transaction."""
