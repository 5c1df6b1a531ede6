"""Tables to fit and evaluate on: what they have in common, and the kind that is held in memory."""
