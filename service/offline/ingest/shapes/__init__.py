"""Conversion of each shape of log to a table with one impression, or one total, per row."""
