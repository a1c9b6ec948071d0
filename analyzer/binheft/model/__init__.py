"""The shared tables and result types. No I/O."""
