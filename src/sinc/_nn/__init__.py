"""Neural networks: training in Flax on every device, and inference in NumPy on a CPU. Nothing else imports JAX."""
