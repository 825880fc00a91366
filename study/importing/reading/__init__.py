"""Reads tables from CSV and xlsx files, as people really save them."""
