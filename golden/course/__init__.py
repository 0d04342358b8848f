"""Outside truth: the figures of the course whose rules `impl/course` reproduces."""
