"""Per-slot reports and service status, for `/stats`, `/metrics` and the dashboard."""
