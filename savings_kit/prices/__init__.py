"""Price lists, and the costs that are computed from them."""
