"""Attribution of every byte, and the views and comparisons over it."""
