"""The recipes that deepconv chooses for a data set."""
