"""Omnidirectional walking for the Cassie biped, learned from depth cameras."""
