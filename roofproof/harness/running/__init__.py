"""Runs one law on one subject, and gives the verdicts on that law and on the whole run."""
