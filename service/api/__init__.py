"""The HTTP API. `ServingMiddleware` handles the hot routes, and FastAPI handles all others."""
