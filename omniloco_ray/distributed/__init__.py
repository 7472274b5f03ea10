"""Distributed execution: the only package that imports Ray."""
