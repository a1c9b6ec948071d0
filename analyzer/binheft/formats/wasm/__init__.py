"""WebAssembly modules and objects."""
