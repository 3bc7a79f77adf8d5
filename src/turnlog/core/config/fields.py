"""The base class of settings sections, and the validated types of their fields."""

from typing import Annotated, Final, Literal, TypeVar
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from turnlog.util.network import is_http_url
from turnlog.util.units import DAY_S

MAX_USD = 1_000_000_000
MAX_DAYS = 36_500
FOREVER: Final = "forever"


def _http_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("must be an address that starts with http:// or https://, with a valid host and port")
    return url.rstrip("/")


def _origin(origin: str) -> str:
    if origin != "*" and urlsplit(origin := _http_url(origin).lower()).path:
        raise ValueError("must be an origin, such as https://app.example.com, with no path")
    return origin


def _without_nul(name: str) -> str:
    if "\0" in name:
        raise ValueError("must not hold a zero character")
    return name


def _days(value: object) -> object:
    # No budget or rule count looks back more than a day, so a minimum of one day cannot loosen any of them.
    if value != FOREVER and not (type(value) is int and 1 <= value <= MAX_DAYS):
        raise ValueError(f'must be a whole number of days from 1 to {MAX_DAYS}, or "{FOREVER}"')
    return value


Days = Annotated[Annotated[int, Field(ge=1, le=MAX_DAYS)] | Literal["forever"], BeforeValidator(_days)]
Origin = Annotated[str, AfterValidator(_origin)]
HttpUrl = Annotated[str, AfterValidator(_http_url)]
Count = Annotated[int, Field(gt=0)]
Seconds = Annotated[float, Field(gt=0)]
Lifetime = Annotated[float, Field(gt=0, le=3650 * DAY_S)]
Usd = Annotated[float, Field(ge=0, le=MAX_USD)]
Name = Annotated[str, Field(min_length=1), AfterValidator(_without_nul)]


class Section(BaseModel, defer_build=True):
    """A table of `turnlog.toml`. Each field's description goes into the reference."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


SectionT = TypeVar("SectionT", bound=Section)


def defaults_of(section: type[SectionT]) -> SectionT:
    """The section with no key set. Calling the class gives the same, but first builds a validator for it."""
    return section.model_construct()


def cutoff_ms(days: Days, now_ms: int) -> int:
    """The time before which data has expired. It is 0 if nothing expires."""
    return 0 if days == FOREVER else max(0, now_ms - days * DAY_S * 1000)
