"""One renderer an output format."""
