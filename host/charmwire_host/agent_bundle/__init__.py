"""Kits: a build that runs on any Linux of the same architecture, whatever Python or C library that has.

<kit>/bin/python, build.json, lib/   as in a build
<kit>/runtime/                       this host's Python, with every shared library that it loads
"""
