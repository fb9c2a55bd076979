"""Runs a plan: from typed rows, piece by piece, to one value a chunk, segment and component."""
