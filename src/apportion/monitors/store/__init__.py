"""Where `apportion run` keeps results. docs/store.md has the format."""
