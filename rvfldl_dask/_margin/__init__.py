"""SVGDL and GEBDDL: a dictionary, codes and SVMs learned together.

`solver` and `method` arrange jobs; the other modules are maths on numpy blocks.
"""
