"""Processes whose input and output are streamed to a client: `ctl ssh`, `ctl scp` and the debugging commands."""
