"""The `[oidc]` section."""

import re
from ipaddress import ip_address
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, model_validator

from turnlog.core.config.fields import HttpUrl, Lifetime, Name, Section, defaults_of
from turnlog.core.config.settings import FeatureSettings

GOOGLE = "https://accounts.google.com"
#: Anyone can get an account with these. The GUID is Microsoft's tenant for personal accounts.
PUBLIC_ISSUERS = (
    GOOGLE,
    "https://appleid.apple.com",
    "https://gitlab.com",
    "https://login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0",
)


def is_secure_url(url: str) -> bool:
    """Whether the address is HTTPS, or HTTP on loopback."""
    try:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if parts.scheme == "http":
            return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
    return parts.scheme == "https" and bool(host)


def _issuer(url: str) -> str:
    if not is_secure_url(url):
        raise ValueError("must start with https://, except on loopback")
    if "?" in url or "#" in url or "/.well-known/" in url:
        raise ValueError("must be the issuer alone, with no query and no /.well-known/ part")
    return url


def _domain(name: str) -> str:
    if not re.fullmatch(r"[a-z0-9-]+(\.[a-z0-9-]+)+", name := name.lower()):
        raise ValueError("must be a domain such as example.com, with no @ and no wildcard")
    return name


class RoleMapping(Section):
    value: Name = Field(description="A value of the claim `roles_claim`.")
    role: Name = Field(description="The role that it gives.")


class OidcSettings(Section):
    issuer: Annotated[HttpUrl, AfterValidator(_issuer)] | None = Field(
        default=None, description="The provider's issuer. It and its endpoints need HTTPS, except on loopback."
    )
    label: Name = Field(default="single sign-on", description="The provider's name on the sign-in button.")
    client_id: Name | None = Field(default=None, description="Turns on sign-in from browsers.")
    client_secret_env: Name | None = Field(
        default=None, description="The variable that holds the client secret. Unset: a public client."
    )
    scopes: list[Name] = Field(
        default=["openid", "profile", "email"],
        description="The scopes to request. Add the one that your provider needs for groups.",
    )
    session_s: Lifetime = Field(default=12 * 3600, description="How long a browser stays signed in.")
    audience: Name | None = Field(
        default=None,
        description="Turns on bearer JWTs whose `aud` has this value. Make it differ from `client_id`, or ID tokens are"
        " accepted too.",
    )
    bearer_clients: list[Name] | None = Field(
        default=None,
        description="The clients whose bearer tokens are accepted, by the first of `azp`, `client_id`, `cid` (Okta) and"
        " `appid` (Entra) in the token. Unset: all.",
    )
    name_claim: Name = Field(
        default="name",
        description="The claim with a new user's name. If it is missing: `preferred_username`, `email`, `sub`.",
    )
    org_claim: Name | None = Field(
        default=None,
        description="In place of `org`: the claim with the organisation's id. A new organisation is created.",
    )
    org: Name = Field(default="default", description="The organisation of all users.")
    roles_claim: Name | None = Field(
        default=None,
        description="The claim with the groups: a string, a list, or an object's keys. It sets the role at each sign-in"
        " and with each bearer token, overriding admins, so put it in both ID tokens and access tokens.",
    )
    roles: list[RoleMapping] = Field(
        default=[], description="The first entry whose `value` is in the claim gives the role."
    )
    default_role: Name | None = Field(
        default=None,
        description="The role of users who match no entry of `roles`. Unset: they are refused. Without `roles_claim` it"
        " is a new user's first role, which admins can change.",
    )
    domains: list[Annotated[Name, AfterValidator(_domain)]] = Field(
        default=[],
        description="Admit only accounts of these domains, without subdomains. Google's claim `hd` is checked. For "
        "other issuers the domain of `email` is, and `email_verified` must be true. Empty: all.",
    )

    def named_roles(self) -> list[tuple[str, str]]:
        """Pairs of a key and a role that it assigns."""
        default = [("default_role", self.default_role)] if self.default_role else []
        return [*(("roles", mapping.role) for mapping in self.roles), *default]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        given = self.model_fields_set
        problems = {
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
        if given and (found := [message for message, applies in problems.items() if applies]):
            raise ValueError(found[0])
        return self


class OidcConfig(FeatureSettings):
    oidc: OidcSettings = Field(
        default=defaults_of(OidcSettings),
        description="Single sign-on with OpenID Connect. A dot in a claim's name selects a nested value, as in "
        "`realm_access.roles`. A name that is a URL works as it is.",
    )
