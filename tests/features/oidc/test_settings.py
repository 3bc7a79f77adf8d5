import pytest

from tests.features.oidc.mock import ROLES
from turnlog.features.oidc.claims import identity_in
from turnlog.features.oidc.errors import NotAdmitted
from turnlog.features.oidc.settings import GOOGLE, OidcSettings
from turnlog.util.errors import ConfigError

SETTINGS = {"issuer": "https://login.invalid", "client_id": "app", "default_role": "viewer"}


def identity(claims, **settings):
    return identity_in({"iss": SETTINGS["issuer"], "sub": "ann"} | claims, OidcSettings(**SETTINGS | settings))


@pytest.mark.parametrize(
    ("path", "claims", "role"),
    [
        ("groups", {"groups": ["staff", "ops"]}, "admin"),
        ("groups", {"groups": "staff"}, "member"),
        ("groups", {"groups": "not ops"}, "viewer"),
        ("groups", {"groups": [["ops"], None]}, "viewer"),
        ("groups", {"groups": {"ops": {"7": "acme"}}}, "admin"),
        ("realm_access.roles", {"realm_access": {"roles": ["ops"]}}, "admin"),
        ("realm_access.roles", {"realm_access": "ops"}, "viewer"),
        ("https://example.com/roles", {"https://example.com/roles": ["ops"]}, "admin"),
        ("https://example.com/app.roles", {"https://example.com/app": {"roles": ["ops"]}}, "admin"),
    ],
)
def test_the_first_mapping_that_matches_gives_the_role(path, claims, role):
    found = identity(claims, **ROLES | {"roles_claim": path})
    assert (found.role, found.role_is_claimed) == (role, True)


def test_claims_give_the_organisation_and_the_name():
    found = identity({"tenant": ["acme"], "name": " ", "email": "ann@example.com"}, org_claim="tenant")
    assert (found.org_id, found.name, found.role_is_claimed) == ("acme", "ann@example.com", False)
    for tenant in (None, "", ["acme", "other"]):
        with pytest.raises(NotAdmitted, match="exactly one organisation"):
            identity({"tenant": tenant}, org_claim="tenant")


@pytest.mark.parametrize(
    ("issuer", "claims", "is_admitted"),
    [
        (GOOGLE, {"hd": "example.com"}, True),
        (GOOGLE, {"hd": "other.example.com"}, False),
        (GOOGLE, {"email": "ann@example.com", "email_verified": True}, False),
        (SETTINGS["issuer"], {"email": "ann@EXAMPLE.com", "email_verified": True}, True),
        (SETTINGS["issuer"], {"email": "ann@example.com", "email_verified": "false"}, False),
        (SETTINGS["issuer"], {"email": "ann@example.com", "hd": "example.com"}, False),
        (SETTINGS["issuer"], {"email": "example.com", "email_verified": True}, False),
        (SETTINGS["issuer"], {"email": "ann@example.com@other.test", "email_verified": True}, False),
    ],
)
def test_only_verified_accounts_of_the_listed_domains_are_admitted(issuer, claims, is_admitted):
    if is_admitted:
        assert identity(claims, issuer=issuer, domains=["Example.com"]).role == "viewer"
    else:
        with pytest.raises(NotAdmitted, match="domains"):
            identity(claims, issuer=issuer, domains=["Example.com"])


def test_an_unverified_address_gives_no_role():
    settings = {"roles_claim": "email", "roles": [{"value": "ann@example.com", "role": "admin"}]}
    roles = [identity({"email": "ann@example.com", "email_verified": each}, **settings).role for each in (True, False)]
    assert roles == ["admin", "viewer"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"issuer": "http://login.invalid"}, "https://"),
        ({"issuer": "https://login.invalid/.well-known/openid-configuration"}, "the issuer alone"),
        ({"client_id": None}, "needs `client_id`"),
        ({"client_secret_env": "NO_SUCH_SECRET"}, "NO_SUCH_SECRET is not set"),
        ({"default_role": None}, "would refuse everyone"),
        ({"default_role": "membr"}, "Did you mean 'member'"),
        ({"roles_claim": "groups"}, "need each other"),
        ({"scopes": ["email"]}, "openid"),
        ({"issuer": f"{GOOGLE}/"}, "would admit anyone"),
        ({"issuer": "https://gitlab.com"} | ROLES, "would admit anyone"),
        ({"issuer": GOOGLE, "domains": ["gmail.com"]}, "Workspace domains"),
        ({"domains": ["*.example.com"]}, "no wildcard"),
    ],
)
def test_invalid_settings_prevent_startup(build, change, message):
    with pytest.raises(ConfigError, match=message):
        build({"oidc": SETTINGS | change})
