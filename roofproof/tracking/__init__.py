"""Tracks a kernel's performance: counts of its work, timings, and their history."""
