"""Making a library or program smaller by real builds, and handing back the recipe."""
