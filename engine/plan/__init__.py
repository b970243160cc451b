"""A model's forward pass as plain data: tensors, operations and their order."""
