"""The function and file that each instruction was written in, from DWARF or a PDB."""
