"""Ready-made references: the catalog of profiles, downloads, tissue matching and marker scoring."""
