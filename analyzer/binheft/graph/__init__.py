"""The ledger's ranges as a graph: who refers to whom, the roots, and each linker's rules."""
