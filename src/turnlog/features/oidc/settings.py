"""The `[oidc]` section."""

import re
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, model_validator

from turnlog.core.config.fields import HttpUrl, Lifetime, Name, Section
from turnlog.core.config.settings import FeatureSettings

GOOGLE = "https://accounts.google.com"
#: Anyone can get an account with these. The GUID is Microsoft's tenant for personal accounts.
PUBLIC_ISSUERS = (
    GOOGLE,
    "https://appleid.apple.com",
    "https://gitlab.com",
    "https://login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0",
)


def is_protected(url: str) -> bool:
    """Whether nobody on the way can read or change what is sent to that address."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme == "http":
            return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
    return parts.scheme == "https" and bool(host)


def _issuer(url: str) -> str:
    if not is_protected(url):
        raise ValueError("must start with https://, except on loopback")
    if "?" in url or "#" in url or "/.well-known/" in url:
        raise ValueError("must be the issuer alone, with no query and no /.well-known/ part")
    return url


def _domain(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", name := name.lower()):
        raise ValueError("must be a domain such as example.com, with no @ and no wildcard")
    return name


class RoleMapping(Section):
    value: Name
    role: Name


class OidcSettings(Section):
    issuer: Annotated[HttpUrl, AfterValidator(_issuer)] | None = None
    label: Name = "single sign-on"
    client_id: Name | None = None
    client_secret_env: Name | None = None
    scopes: list[Name] = ["openid", "profile", "email"]
    session_s: Lifetime = 12 * 3600
    audience: Name | None = None
    bearer_clients: list[Name] | None = None
    name_claim: Name = "name"
    org_claim: Name | None = None
    org: Name = "default"
    roles_claim: Name | None = None
    roles: list[RoleMapping] = []
    default_role: Name | None = None
    domains: list[Annotated[Name, AfterValidator(_domain)]] = []

    def named_roles(self) -> list[tuple[str, str]]:
        """Each role that these settings give out, after the key that names it."""
        default = [("default_role", self.default_role)] if self.default_role else []
        return [*(("roles", mapping.role) for mapping in self.roles), *default]

    @model_validator(mode="after")
    def _hangs_together(self) -> Self:
        given = self.model_fields_set
        faults = {
            "needs `issuer`": not self.issuer,
            "needs `client_id` for browsers, `audience` for bearer tokens, or both": not (
                self.client_id or self.audience
            ),
            "`client_secret_env` needs `client_id`": self.client_secret_env and not self.client_id,
            "`bearer_clients` needs `audience`": "bearer_clients" in given and not self.audience,
            "`scopes` must include 'openid'": "openid" not in self.scopes,
            "takes `org` or `org_claim`, not both": {"org", "org_claim"} <= given,
            "`roles` and `roles_claim` need each other": bool(self.roles) != bool(self.roles_claim),
            "would refuse everyone. Set `default_role`, or `roles_claim` and `roles`": not (
                self.roles or self.default_role
            ),
            "`default_role` would admit anyone who has an account with this issuer. List yours in `domains`": (
                self.issuer in PUBLIC_ISSUERS and self.default_role and not self.domains
            ),
            "`domains` takes Google Workspace domains. Name personal accounts with `roles_claim = 'email'`": (
                self.issuer == GOOGLE and "gmail.com" in self.domains
            ),
        }
        if given and (found := [message for message, is_faulty in faults.items() if is_faulty]):
            raise ValueError(found[0])
        return self


class OidcConfig(FeatureSettings):
    oidc: OidcSettings = OidcSettings()
