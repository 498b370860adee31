"""One reader for each published data set, their names in `catalogue`, and their download."""
