"""RVFLDL: a frozen feature map, sums over the rows, and ridge solves."""
