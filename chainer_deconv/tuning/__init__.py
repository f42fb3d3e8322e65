"""Find the fastest candidate for a GPU problem by timing them."""
