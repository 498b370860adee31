"""How operations run fast, and nothing of what they mean. `deepconv.ops` has the mathematics."""
