"""Virtual fleets, the embedded broker, comparisons and reports."""
