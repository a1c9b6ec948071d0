"""One module a result type, laying it out as a Document."""
