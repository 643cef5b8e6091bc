"""Studies: reading them, packing them, and counting in them."""
