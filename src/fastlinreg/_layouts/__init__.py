"""How a call's rows fall into problems, and the reduction of those to summaries."""
