"""Pins of roofproof's own choices and wording. They have no outside source."""
