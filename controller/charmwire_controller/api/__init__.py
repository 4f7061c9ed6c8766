"""The services that a controller offers, apart from gRPC. Each module's `routes` maps methods to what answers them."""
