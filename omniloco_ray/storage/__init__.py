"""Versioned files, their migrations, and writes that cannot lose data."""
