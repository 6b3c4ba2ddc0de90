"""Read counts, labels and results from the slots of an AnnData, and write results into them."""
