"""Polyvertex scores."""
