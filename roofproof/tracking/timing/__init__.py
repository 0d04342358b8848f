"""Times a kernel against its floor and its peers. `roofproof bench` is the front."""
