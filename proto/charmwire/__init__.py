"""What the controller, the agents and ctl share, and the public Python client."""
