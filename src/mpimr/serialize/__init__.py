"""Turning values and functions into buffers that a transport can send, and back."""
