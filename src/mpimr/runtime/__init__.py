"""The driver, the workers and the rounds between them."""
