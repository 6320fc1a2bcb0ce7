"""When to upload, how to code it, and how to merge."""
