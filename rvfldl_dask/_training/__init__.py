"""RVFLDL training: the maths arranged into jobs over a source of rows."""
