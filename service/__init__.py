"""The I/O layers of sortucb: the HTTP API, storage and the command line."""
