"""COFF objects, and the tables that a PE shares with them."""
