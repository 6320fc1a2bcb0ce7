"""Text tables and JSON readings, as people and loggers really write them."""
