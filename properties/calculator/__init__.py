"""The laws of a calculator, in one file per topic."""
