"""Ways to turn the rows of each layout into summaries."""
