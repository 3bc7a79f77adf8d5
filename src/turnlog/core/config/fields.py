"""What the sections of `turnlog.toml` are made of. The larger ones have modules here, and `settings` joins them."""

from typing import Annotated, Final, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from turnlog.util.network import is_http_url
from turnlog.util.units import DAY_S

MAX_USD = 1_000_000_000


def _http_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("must be an address that starts with http:// or https://, with a valid host and port")
    return url.rstrip("/")


def _origin(origin: str) -> str:
    if origin != "*" and urlsplit(origin := _http_url(origin).lower()).path:
        raise ValueError("must be an origin, such as https://app.example.com, with no path")
    return origin


def _without_zero(name: str) -> str:
    if "\0" in name:
        raise ValueError("must not hold a zero character")
    return name


Origin = Annotated[str, AfterValidator(_origin)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0)]
Lifetime = Annotated[float, Field(gt=0, le=3650 * DAY_S)]
Usd = Annotated[float, Field(ge=0, le=MAX_USD)]
Name = Annotated[str, Field(min_length=1), AfterValidator(_without_zero)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


FOREVER: Final = "forever"
MAX_DAYS = 36_500


def _days(value: object) -> object:
    # No limit and no count looks back further than a day, so none is loosened by what goes after one.
    if value != FOREVER and not (type(value) is int and 1 <= value <= MAX_DAYS):
        raise ValueError(f'must be a whole number of days from 1 to {MAX_DAYS}, or "{FOREVER}"')
    return value


Days = Annotated[int | Literal["forever"], BeforeValidator(_days)]


def cutoff_ms(days: Days, now_ms: int) -> int:
    """What happened before this has had its time. Nothing happened before 0."""
    return 0 if days == FOREVER else max(0, now_ms - days * DAY_S * 1000)
