"""The controller: it keeps what is wanted in the store and moves what is actual toward it."""
