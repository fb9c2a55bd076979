"""Stage 1: any input becomes one typed, validated relation."""
