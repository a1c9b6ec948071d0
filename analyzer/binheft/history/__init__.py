"""Comparing and following builds of git revisions."""
