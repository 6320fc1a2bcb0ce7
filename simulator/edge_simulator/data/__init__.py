"""Divides one set of data among virtual devices."""
