"""The aggregator, its store, enrolment and the monitor."""
