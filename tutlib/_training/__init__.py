"""Private parts of `tutlib.train`: argument checks, the state of a run, validation and checkpoints."""
