"""Programs that `make gpu` runs. Each can also be run alone, with `python -m`."""
