"""Running a process and measuring it."""
