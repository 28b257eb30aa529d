"""Reads a table as people save it: its cells, and what its columns mean."""
