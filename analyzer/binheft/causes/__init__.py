"""From the symbols that changed to the edit, flag or dependency that changed them."""
