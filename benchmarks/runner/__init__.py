"""Starts the worker processes, and times them."""
