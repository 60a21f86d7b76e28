"""Building a project's nodes day by day, and telling how they stand. Each kind of node is a `Task`."""
