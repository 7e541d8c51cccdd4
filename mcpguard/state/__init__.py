"""Pins, approvals and flow labels, shared between processes."""
