"""`shunter demo`: one load of real work under three policies."""
