"""monitor.toml, the nightly run and its store."""
