"""A run on disk: its identity, its folder and its checkpoints."""
