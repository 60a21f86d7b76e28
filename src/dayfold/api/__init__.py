"""The public functions. Users import them from `dayfold` itself."""
