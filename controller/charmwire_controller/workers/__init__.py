"""What a controller does by itself, for as long as it runs."""
