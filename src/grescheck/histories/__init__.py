"""Performs histories, judges each operation, and shrinks those that fail."""
