"""Tests that drive the extension from Python."""
