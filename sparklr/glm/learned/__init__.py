"""Penalties whose strengths are learned from the marginal likelihood: curves, random effects and shrunk levels."""
