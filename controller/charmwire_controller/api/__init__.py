"""The calls that a controller answers, apart from how they reach it."""
