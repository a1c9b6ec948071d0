"""Toolchains, build variants and git revisions."""
