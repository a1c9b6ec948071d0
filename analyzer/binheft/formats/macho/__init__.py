"""Mach-O images, objects and fat files."""
