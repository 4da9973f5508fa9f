"""Reports of `diagnose`, `evaluate` and `replay`, rendered as text, JSON, HTML and charts."""
