"""Sizes in bytes, and spans of time.

MERGED: Money is counted in whole billionths of a dollar. It is a float only on its way in and out."""

from decimal import Decimal

KIB = 1024
MIB = 1024 * KIB

DAY_S = 24 * 3600
DAY_MS = 1000 * DAY_S


NANO_USD_PER_USD = 1_000_000_000


def nano_usd(usd: float) -> int:
    return round(Decimal(str(usd)) * NANO_USD_PER_USD)


def usd(nano: int | None) -> float | None:
    return None if nano is None else nano / NANO_USD_PER_USD


def in_dollars(nano: int) -> str:
    """For a person: whole cents, and more digits only where there are any."""
    whole, fraction = divmod(nano, NANO_USD_PER_USD)
    return f"${whole:,}.{f'{fraction:09d}'.rstrip('0').ljust(2, '0')}"
