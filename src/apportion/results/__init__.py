"""Results, and what is built on them: explanations, rankings, plots and the report."""
