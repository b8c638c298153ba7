"""Generates a video, section by section."""
