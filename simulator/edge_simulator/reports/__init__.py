"""What a finished simulation shows: HTML reports and terminal summaries."""
