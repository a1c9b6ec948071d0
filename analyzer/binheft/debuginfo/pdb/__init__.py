"""Objects, libraries and symbols from a PDB, on any system."""
