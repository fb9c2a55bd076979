"""From results to what a person should be told. docs/incidents.md has the method."""
