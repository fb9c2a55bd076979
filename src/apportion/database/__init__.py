"""The one place that renders SQL and talks to DuckDB."""
