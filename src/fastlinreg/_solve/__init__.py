"""Consumers of summaries: the ladder of the normal equation, and gradient descent."""
