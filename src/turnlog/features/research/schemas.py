"""The argument and result types of the research tools.

Arguments are validated before budget is reserved, and are sent only as JSON or query values. Text in results is
truncated, but never a URL or an email address, because a part of one would be a different address.
"""

import re
from functools import partial
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from turnlog.util.json_text import one_line

MAX_RESULTS = 10

_DOMAIN = re.compile(r"[\w-]+(?:\.[\w-]+)+")


def _domain(text: str) -> str:
    if not _DOMAIN.fullmatch(text):
        raise ValueError("must be a domain alone, such as example.com")
    return text.lower()


def _page_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https") or not parts.hostname or not url.isprintable():
        raise ValueError("must be an address that starts with http:// or https://")
    if "@" in parts.netloc:
        raise ValueError("must not hold a user name or a password")
    return url


Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=100)]
Query = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=500)]
Domain = Annotated[str, StringConstraints(strip_whitespace=True, max_length=253), AfterValidator(_domain)]
PageUrl = Annotated[str, StringConstraints(strip_whitespace=True, max_length=2048), AfterValidator(_page_url)]
Limit = Annotated[int, Field(ge=1, le=MAX_RESULTS)]


LINE_CHARS = 200
EXCERPT_CHARS = 1000


def _cut(max_chars: int, text: str | None) -> str | None:
    return one_line(text or "", max_chars) or None


Line = Annotated[str | None, AfterValidator(partial(_cut, LINE_CHARS))]
Excerpt = Annotated[str | None, AfterValidator(partial(_cut, EXCERPT_CHARS))]
PeopleVendor = Literal["exa", "parallel"]
Verification = Literal["valid", "invalid", "accept_all", "unknown"]


class Hit(BaseModel):
    title: Line
    url: str
    published: Line
    excerpt: Excerpt


class Page(BaseModel):
    url: str
    title: Line
    #: The pages of a PDF beyond `pdf_pages`.
    pages_left_out: int
    markdown: str


class Person(BaseModel):
    name: Line
    title: Line = None
    company: Line = None
    location: Line = None
    url: str
    about: Excerpt
    vendor: PeopleVendor


class Company(BaseModel):
    found: Literal[True] = True
    name: Line
    domain: Line
    description: Excerpt
    industry: Line
    location: Line
    employees: Line
    revenue: Line
    founded: int | None


class Contact(BaseModel):
    found: Literal[True] = True
    email: str
    verification: Verification
    role_mailbox: bool
    confidence: int | None
    sources: int
    name: Line
    position: Line
    company: Line


class Miss(BaseModel):
    found: Literal[False] = False


def joined(passages: list[str] | None) -> str:
    return " … ".join(passages or ())
