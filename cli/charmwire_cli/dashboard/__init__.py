"""`ctl dashboard`: a page, and a server on loopback that feeds it from the controller's public API."""
