"""The value types that every layer shares: catalogs, requests, cells and counts."""
