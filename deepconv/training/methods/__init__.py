"""Training methods that a recipe may turn on. A plain step runs none of this code."""
