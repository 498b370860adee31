"""What is derived from a network: a scanner of whole images, and a stack of auto-encoders."""
