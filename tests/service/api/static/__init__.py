"""A package, so that its tests share one service and one browser."""
