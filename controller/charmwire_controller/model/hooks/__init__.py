"""What happens in the store when a unit begins, runs and finishes a step."""
