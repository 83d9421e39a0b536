"""Which job starts on which worker: allocations, reservations and packs."""
