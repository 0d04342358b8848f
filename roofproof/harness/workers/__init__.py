"""Runs subjects in worker processes, so that a crash or a hang ends only one trial."""
