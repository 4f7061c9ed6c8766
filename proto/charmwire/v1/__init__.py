"""The gRPC API and the stored records, generated from the .proto files by scripts/generate."""
