"""Array types, sorted-key lookup and interval estimates."""
