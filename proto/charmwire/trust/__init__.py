"""Certificates, and the tokens that let a machine or a person get one."""
