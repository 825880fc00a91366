"""Reads a study that ran elsewhere, so that it gets the same report as one that ran here."""
