"""dayfold inside other tools. Each package here needs the extra of its name."""
