"""Atlas and mesh files that are installed with the package."""
