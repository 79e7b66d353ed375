"""Builds what a release ships, and tries each package as a user would."""
