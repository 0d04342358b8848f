"""Laws of an attention kernel in the engines' contract."""
