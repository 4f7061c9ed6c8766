"""Who may call the controller, and how they are let in."""
