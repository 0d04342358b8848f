"""The laws of an attention kernel, in one file per topic."""
