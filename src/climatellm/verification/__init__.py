"""Climatology, scales and scores."""
