"""Private infrastructure: devices, distributed training, files, serialization and CSV."""
