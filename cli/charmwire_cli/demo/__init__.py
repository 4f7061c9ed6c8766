"""`ctl demo`: the example charms, and the story that they tell."""
