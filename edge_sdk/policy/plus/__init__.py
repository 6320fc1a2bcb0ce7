"""The parts of rhb+."""
