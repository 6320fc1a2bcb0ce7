"""From files and readings to training samples."""
