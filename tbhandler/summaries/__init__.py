"""What is logged: one pure module per kind, from a value to its protobuf."""
