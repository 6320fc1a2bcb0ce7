"""Real parts for tests and benchmarks: a broker, a bad network, and the command as a process."""
