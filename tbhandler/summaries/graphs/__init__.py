"""A model's graph, from each framework."""
