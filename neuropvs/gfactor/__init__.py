"""The factor model."""
