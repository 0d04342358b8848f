"""Subjects for `check --op`. Each runs unchanged on the releases before and after a past fix."""
