"""Paired changes between methods that predicted the same held-out rows, for studies and searches.

A *repeat* is one `Predictions` of a method, and a *fit* is one fold of a repeat.
"""
