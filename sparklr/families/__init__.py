"""How margins become probabilities and losses, with one file for each family."""
