"""Reads one outcome by arm from a CSV or xlsx file, as people really save them."""
