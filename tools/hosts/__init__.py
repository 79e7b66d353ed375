"""Tests of the command, the C library and the Python package on an emulated system."""
