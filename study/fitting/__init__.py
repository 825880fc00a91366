"""Simulators fitted to transcripts: all of them that needs no torch."""
