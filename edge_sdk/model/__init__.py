"""Compiled models and the engines that train them."""
