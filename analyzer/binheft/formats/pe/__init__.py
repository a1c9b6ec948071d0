"""Windows executables and DLLs."""
