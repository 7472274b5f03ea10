"""Cassie's UDP protocol and radio."""
