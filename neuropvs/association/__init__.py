"""Vertex-wise association."""
