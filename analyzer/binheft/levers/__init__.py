"""What a toolchain can be told, so that it makes a smaller file."""
