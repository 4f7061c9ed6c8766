"""The commands of ctl, by subject. catalog.py lists them."""
