"""`check-gpu`: checking and timing the course on a GPU, or on a simulated one."""
