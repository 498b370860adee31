"""Whole images with masks, points or boxes."""
