"""Leads from a changed number to the slices and rows behind it."""
