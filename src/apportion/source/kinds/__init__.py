"""The sources that DuckDB cannot read by itself, one module a kind."""
