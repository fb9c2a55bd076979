"""The metric catalogue, and how each shape of metric becomes SQL."""
