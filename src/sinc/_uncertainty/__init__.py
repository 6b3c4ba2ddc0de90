"""The uncertainty of predictions: calibration, conformal sets, novelty, doublets, concordance and the status."""
