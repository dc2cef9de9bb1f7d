"""What a model is for. A task holds its targets, its loss, its scores, and how the gate compares them."""
