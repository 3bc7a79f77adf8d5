"""The budget's storage: reservations, the ledger of charges, and usage reports."""
