"""Keeps the measurements, and turns them into tables and a chart."""
