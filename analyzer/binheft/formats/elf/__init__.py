"""ELF: 32 and 64 bit, either byte order, any architecture."""
