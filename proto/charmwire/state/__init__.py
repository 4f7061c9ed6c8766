"""A model's records in memory. The controller holds them all; an agent holds those that its units may see."""
