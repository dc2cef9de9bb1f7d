"""Rows as the methods see them: blocks, sources, row hashes, the sampling pass, and scaling."""
