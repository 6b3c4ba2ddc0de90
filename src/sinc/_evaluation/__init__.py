"""Cross-validation, its metrics and confidence intervals, and the ranking of methods."""
