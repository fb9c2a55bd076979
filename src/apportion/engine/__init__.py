"""Assembles the stages into queries and runs them."""
