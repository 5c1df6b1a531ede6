"""Raw rows packed into blocks, their statistics, and the one way to sum over them."""
