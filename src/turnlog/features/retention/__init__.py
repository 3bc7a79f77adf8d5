"""Data retention: thread expiry, cold storage, ledger pruning and the limit on the store's size."""
