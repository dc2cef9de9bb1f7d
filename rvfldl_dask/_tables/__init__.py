"""The table network: direct links, shared nodes and cells of local nodes, solved as one ridge problem."""
