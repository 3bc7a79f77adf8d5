"""Spending limits, and the reservations that enforce them."""
