"""Reading logs back, ours or any other writer's, with no server and no TensorFlow."""
