"""A client of Charmhub's API. `ctl` fetches charms with it, and the controller looks for newer revisions."""
