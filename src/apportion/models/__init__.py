"""Fitted models. This is the only place where rows enter Python."""
