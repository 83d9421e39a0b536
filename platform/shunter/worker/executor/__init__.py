"""Job processes and their supervision. They import this package, so it imports nothing."""
