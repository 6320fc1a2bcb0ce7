"""Ways to turn an update into bytes and back."""
