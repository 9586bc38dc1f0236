"""Starting TensorBoard."""
