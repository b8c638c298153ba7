"""Stores finished sections, under a digest of what made them."""
