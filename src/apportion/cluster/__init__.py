"""Runs a plan on Spark, which schedules and shuffles. Each executor runs the engine's own SQL in DuckDB."""
