"""Shunter and its peers, each set up as its own documentation advises."""
