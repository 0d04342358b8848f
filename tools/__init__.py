"""Measurements, recordings and generated pages. They run from a checkout, and are not shipped."""
