"""`ctl doctor`: what is wrong with a home, found without asking its controller for help."""
