"""Estimate and correct how a query differs from the reference: in its unit, its measured genes and its gene gains.

A gain is the factor by which a batch multiplies one gene's expression. The corrections are fitted on a sample of the
cells of one batch, and apply to all of its cells.
"""
