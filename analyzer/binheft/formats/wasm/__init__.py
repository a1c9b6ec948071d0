"""WebAssembly modules and objects."""

from binheft.formats.wasm.image import read_wasm

__all__ = ["read_wasm"]
