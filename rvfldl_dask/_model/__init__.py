"""The fitted model: what it is made from, how it is trained and updated, and its format."""
