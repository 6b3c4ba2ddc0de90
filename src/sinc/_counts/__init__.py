"""Sparse counts, with samples in rows: kernels, checks, recovery from scaled values, and resampling."""
