"""A calculation's tables, and the shapes in which they are read."""
