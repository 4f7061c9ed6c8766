"""Creating, starting, stopping and destroying what runs from a home."""
