"""Statistics on plain arrays of counts: size factors, transforms, dispersions, selection, variances and folds."""
