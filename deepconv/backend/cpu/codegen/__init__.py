"""Turns Python into machine code for this processor, and lets XLA call it."""
