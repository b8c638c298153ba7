"""Measures how close a cached result is to the uncached one."""
