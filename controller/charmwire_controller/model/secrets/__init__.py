"""Secrets: their records, their encryption, and what hooks and operators do with them."""
