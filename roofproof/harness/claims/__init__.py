"""The expression language of `explore` and of a known failure's `when`."""
