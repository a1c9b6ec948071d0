"""Linker maps: one reader for each layout, and their check against the binary."""
