"""OpenID Connect: single sign-on and bearer tokens. The JWT library is imported only when `[oidc]` is set."""
