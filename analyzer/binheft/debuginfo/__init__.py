"""Owners and symbols from DWARF, PDB files and linker maps."""
