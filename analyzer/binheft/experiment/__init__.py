"""Build variants of one project, measure each and compare them."""
