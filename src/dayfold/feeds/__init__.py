"""Loading dated files into a raw table, each day replaced as a whole."""
