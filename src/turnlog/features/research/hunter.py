"""The client for Hunter's Company Enrichment and Email Finder. Hunter reports no cost, and charges only for hits.

It calls `GET /v2/email-finder` and `GET /v2/companies/find`. It follows Hunter's API reference (v2), partly in a third
party's copy, and Hunter's own client in `hunter-io/chatgpt-mcp`.

An `email` is exactly what Hunter returned. Its `verification` is `valid`, `invalid`, `accept_all` (the domain accepts
any address) or `unknown`. `role_mailbox` recognises only English names such as `info@`.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AliasPath, BaseModel, Field

from turnlog.core.tools.context import ToolContext
from turnlog.core.tools.errors import InvalidInput, Unavailable
from turnlog.features.research.schemas import Company, Contact, Domain, Miss, Name, Verification
from turnlog.features.research.settings import HunterSettings
from turnlog.features.research.vendor import OutOfCredit, VendorClient, VendorResponse

ERROR_PATH = ("errors", 0, "details")


_ROLES = re.compile(
    r"""abuse | account(?:s|ing)? | admin | billing | bookings? | careers? | compliance | contact(?:us)?
    | customer(?:care|service|support) | (?:do)?not?reply | [ei]nquiries | feedback | finance | general | hello
    | help(?:desk)? | hi | (?:host|post|web)master | hr | info | invoices? | it | jobs | legal | mail | marketing
    | media | news(?:letter)? | office | operations | orders | partner(?:s|ships) | pr | press | privacy | reception
    | recruit(?:ing|ment) | sales | security | service | support | team""",
    re.VERBOSE,
)


class _Company(BaseModel):
    name: str | None = None
    domain: str
    description: str | None = None
    location: str | None = None
    founded: int | None = Field(default=None, validation_alias="foundedYear")
    industry: str | None = Field(default=None, validation_alias=AliasPath("category", "industry"))
    employees: str | int | None = Field(default=None, validation_alias=AliasPath("metrics", "employees"))
    revenue: str | int | None = Field(default=None, validation_alias=AliasPath("metrics", "estimatedAnnualRevenue"))


class _Enrichment(BaseModel):
    data: _Company


class _Contact(BaseModel):
    #: Null if nothing was found. A response without the key is invalid.
    email: Annotated[str, Field(pattern=r"^([^@\s\p{C}]+@[^@\s\p{C}]+)?$", max_length=320)] | None
    first_name: str | None = None
    last_name: str | None = None
    position: str | None = None
    company: str | None = None
    score: int | None = None
    accept_all: bool | None = None
    sources: list[Any] | None = None
    status: str | None = Field(default=None, validation_alias=AliasPath("verification", "status"))


class _EmailFinderResponse(BaseModel):
    data: _Contact


class Hunter(VendorClient[HunterSettings]):
    name = "Hunter"
    key_header = ("authorization", "Bearer {}")
    # Its 429 says that the month's credits are used up.
    rate_limit_status = 403

    async def enrich_company(self, ctx: ToolContext, domain: Domain) -> Company | Miss:
        """Look up a company's name, industry, location and size by its domain."""
        response = await self._get(ctx, "/v2/companies/find", {"domain": domain})
        # A 404 that is not in Hunter's own form comes from a wrong address, and says nothing of the company.
        if response.status == 404 and response.text_at("errors", 0, "id"):
            return Miss()
        company = response.read(_Enrichment, ERROR_PATH).data
        ctx.report_cost(self.settings.company_usd)
        return Company(
            **company.model_dump(exclude={"employees", "revenue"}),
            employees=str(company.employees or ""),
            revenue=str(company.revenue or ""),
        )

    async def find_contact(
        self,
        ctx: ToolContext,
        first_name: Name,
        last_name: Name,
        domain: Domain | None = None,
        company: Name | None = None,
    ) -> Contact | Miss:
        """Find a person's work email, by their company's `domain` or else its name. If none is found, never guess one.

        Only the verification `valid` says that it takes mail. A role mailbox, such as info@, is not the person's own.
        """
        if not (employer := domain or company):
            raise InvalidInput("Give the company's domain, or else its name.")
        query = {"first_name": first_name, "last_name": last_name, "domain" if domain else "company": employer}
        contact = (await self._get(ctx, "/v2/email-finder", query)).read(_EmailFinderResponse, ERROR_PATH).data
        ctx.report_cost(self.settings.contact_usd if contact.email else 0)
        if not contact.email:
            return Miss()
        return Contact(
            email=contact.email,
            verification=_verification(contact),
            role_mailbox=is_role_mailbox(contact.email),
            confidence=contact.score,
            sources=len(contact.sources or ()),
            name=f"{contact.first_name or ''} {contact.last_name or ''}",
            position=contact.position,
            company=contact.company,
        )

    async def _get(self, ctx: ToolContext, path: str, query: Mapping[str, str]) -> VendorResponse:
        response = await self.request(ctx, path, query=query)
        if response.status == 429:
            raise OutOfCredit("Hunter answered HTTP 429: the plan's usage limit is reached.")
        if response.status == 451:
            raise Unavailable("The owner of this data has asked that it not be processed. Do not seek it elsewhere.")
        return response


def _verification(contact: _Contact) -> Verification:
    """The status of the address itself takes precedence over the domain's `accept_all`."""
    match contact.status:
        case "valid" | "invalid" | "accept_all" as status:
            return status
    return "accept_all" if contact.accept_all else "unknown"


def is_role_mailbox(email: str) -> bool:
    """Whether the name is a shared mailbox, such as `no-reply@`, `sales.emea@` or `info+web@`. Hunter does not say."""
    words = re.findall(r"[^\W\d_]+", re.split("[+@]", email.casefold())[0])
    return any(_ROLES.fullmatch(name) for name in ("".join(words), *words[:1]))
