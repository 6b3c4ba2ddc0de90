"""Estimate the fraction of each cell type in spots and bulk samples, from class profiles."""
