"""A project in the words of catalogues and lineage tools. Each module turns its graph and attempts into plain data."""
