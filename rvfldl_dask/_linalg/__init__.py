"""Sums over rows and their ridge solves, on numpy blocks. All heavy products pass through here."""
