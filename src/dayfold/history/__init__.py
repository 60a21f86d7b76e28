"""Type-2 history from dumps: folding it, repairing it, asking it and checking it."""
