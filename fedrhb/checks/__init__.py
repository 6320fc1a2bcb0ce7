"""What `doctor` looks at. Each check yields what it found well, and raises FedrhbError at a fault."""
