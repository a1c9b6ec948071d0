"""Compile units from DWARF 2 to 5, read without a walk of the entries below each unit."""
