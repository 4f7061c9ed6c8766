"""The streams that carry records to agents."""
