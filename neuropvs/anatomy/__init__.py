"""Atlases and meshes."""
