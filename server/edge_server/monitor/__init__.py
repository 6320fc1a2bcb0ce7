"""Views of a running job, made from its topics alone, and the charts that reports share."""
