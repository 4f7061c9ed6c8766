"""The hook tools' command lines and output, by Juju's rules. The agent and ctl share them."""
