"""The PyTorch peers."""
