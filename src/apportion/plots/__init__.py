"""Plotly figures of a calculation's tables."""
