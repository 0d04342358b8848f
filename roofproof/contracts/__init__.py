"""Each kind of subject as the laws see it: how it is called, and how its answer is checked."""
