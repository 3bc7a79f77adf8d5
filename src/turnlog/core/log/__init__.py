"""Event types and the pure fold over them. No I/O."""
