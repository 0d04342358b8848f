"""Known failures: reading them, matching them to examples, and writing them."""
