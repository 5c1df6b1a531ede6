"""Standard errors, separation and collinearity."""
