"""Ties: relation data that is in its bags only while a condition holds."""
