"""OpenID Connect. What needs the JWT library is imported only when `[oidc]` is set."""
