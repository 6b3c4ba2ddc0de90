"""The default method: the network, its default settings, and the linear discriminant that is added to it."""
