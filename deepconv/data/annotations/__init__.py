"""Whole images with masks, points, boxes or outlines."""
