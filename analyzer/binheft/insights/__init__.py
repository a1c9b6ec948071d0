"""What can be saved, and why a thing is still there."""
