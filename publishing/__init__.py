"""The maintainers' tools, which fill `results/` and write the pages from it. Not in the wheel."""
