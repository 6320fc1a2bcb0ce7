"""Federated learning for gateways on thin links."""
