"""Numbers pinned from outside this code base, and the few lines that check them."""
