"""Label hierarchies: the label tree of a model, the Cell Ontology, and links between the labels of studies."""
