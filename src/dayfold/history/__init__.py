"""Type-2 history from dumps. Start at fold.py, which lists the stages of a fold."""
