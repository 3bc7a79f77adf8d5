"""The PostgreSQL backend of the store, which lets several processes share it."""
