"""The ctl command."""
