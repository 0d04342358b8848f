"""The laws of any operator, given with `--op`."""
