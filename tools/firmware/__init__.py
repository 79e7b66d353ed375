"""Builds exported models into firmware, and runs it on the host or on an emulated board."""
