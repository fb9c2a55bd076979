"""Thresholds, sampling errors and alerts, from what `fit` kept."""
