"""The controller: it keeps the desired state in the store and reconciles the actual state with it."""
