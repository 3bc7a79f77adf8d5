"""Maps a token's claims to a user, an organisation and a role, according to the `[oidc]` settings."""

from typing import Any, NamedTuple

from turnlog.core.identity.caller import MAX_ID_CHARS, is_id
from turnlog.features.oidc.errors import InvalidToken, NotAdmitted
from turnlog.features.oidc.settings import GOOGLE, OidcSettings
from turnlog.util.json_text import JsonObject, one_line

MAX_NAME_CHARS = 100


class OidcIdentity(NamedTuple):
    issuer: str
    subject: str
    name: str
    org_id: str
    role: str
    #: If true, the provider sets the role at every sign-in. Otherwise `role` applies only to a new user.
    role_is_claimed: bool
    #: Set only if the provider has verified it.
    email: str | None = None


def identity_in(claims: JsonObject, settings: OidcSettings) -> OidcIdentity:
    if not is_id(subject := claims["sub"]):
        raise InvalidToken(f"its subject is not 1 to {MAX_ID_CHARS} printable characters")
    if settings.domains and _domain(claims, settings) not in settings.domains:
        raise NotAdmitted("no_role", "The account is not verified as belonging to an allowed domain (oidc.domains).")
    return OidcIdentity(
        issuer=claims["iss"],
        subject=subject,
        name=_name(claims, settings),
        org_id=_org(claims, settings),
        role=_role(claims, settings),
        # Also for the default role: whoever leaves the admins' group must stop being an admin.
        role_is_claimed=settings.roles_claim is not None,
        email=_verified_email(claims),
    )


def lacks_any(claims: JsonObject, *paths: str | None) -> bool:
    return any(path and _claim(claims, path) is None for path in paths)


def _name(claims: JsonObject, settings: OidcSettings) -> str:
    found = (_claim(claims, path) for path in (settings.name_claim, "preferred_username", "email", "sub"))
    return next(filter(None, (one_line(name, MAX_NAME_CHARS) for name in found if isinstance(name, str))), "unnamed")


def _domain(claims: JsonObject, settings: OidcSettings) -> str | None:
    # A personal Google account can have a verified address at any domain. Only `hd` shows that the domain manages it.
    if settings.issuer == GOOGLE:
        return str(claims.get("hd")).lower()
    _, at, domain = (_verified_email(claims) or "").rpartition("@")
    return domain.lower() if at else None


def _verified_email(claims: JsonObject) -> str | None:
    email = claims.get("email")
    return email if isinstance(email, str) and claims.get("email_verified") in (True, "true") else None


def _org(claims: JsonObject, settings: OidcSettings) -> str:
    if settings.org_claim is None:
        return settings.org
    match _values(_claim(claims, settings.org_claim)):
        case [org_id] if is_id(org_id):
            return org_id
    raise NotAdmitted("no_organisation", f"The claim {settings.org_claim!r} does not name exactly one organisation.")


def _role(claims: JsonObject, settings: OidcSettings) -> str:
    claimed = _role_values(claims, settings.roles_claim) if settings.roles_claim else []
    if role := next((mapping.role for mapping in settings.roles if mapping.value in claimed), settings.default_role):
        return role
    raise NotAdmitted("no_role", f"Nothing in the claim {settings.roles_claim!r} gives a role on this server.")


def _role_values(claims: JsonObject, path: str) -> list[str]:
    claim = _claim(claims, path)
    # Entra replaces a long list of groups with one of these markers. The role is then unknown, not the default.
    is_omitted = _claim(claims.get("_claim_names"), path) or (path == "groups" and claims.get("hasgroups"))
    if claim is None and is_omitted:
        detail = f"The provider left the claim {path!r} out of the token, as it does for a user with too many groups."
        raise NotAdmitted("too_many_groups", f"{detail} Have it send only this application's groups, or app roles.")
    if path == "email" and claims.get("email_verified") in (False, "false"):
        return []
    return _values(claim)


def _claim(claims: Any, path: str) -> Any:
    """Look up a dotted path. A claim's name may itself contain dots, as a URL does, so the longest name wins."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    name = max((name for name in claims if path.startswith(f"{name}.")), key=len, default=None)
    return None if name is None else _claim(claims[name], path.removeprefix(f"{name}."))


def _values(claim: Any) -> list[str]:
    """A claim's values. A string is one value: split at spaces, the group "not admin" would match "admin"."""
    return [str(item) for item in (claim if isinstance(claim, list | dict) else [claim]) if type(item) in (str, int)]
