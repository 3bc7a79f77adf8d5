"""A provider that issues whatever a test tells it to. It runs in the test's event loop."""

import time
from contextlib import asynccontextmanager

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import ec
from yarl import URL

from scripts.services import free_port

AUDIENCE = "https://agents.example.com"
ROLES = {"roles_claim": "groups", "roles": [{"value": "ops", "role": "admin"}, {"value": "staff", "role": "member"}]}


def new_key():
    return ec.generate_private_key(ec.SECP256R1())


class Mock:
    def __init__(self):
        self._port = free_port()
        self.origin = f"http://127.0.0.1:{self._port}"
        # With a slash at the end, as some providers have it.
        self.issuer = f"{self.origin}/"
        self.settings = {"issuer": self.issuer, "client_id": "app", "audience": AUDIENCE, **ROLES}
        self.keys = {"first": new_key()}
        self.is_down, self.key_fetches = False, 0
        self.metadata, self.id_claims, self.user_info, self.token_form = {}, {}, {"sub": "ann"}, None

    def token(self, key=None, alg="ES256", headers=None, **claims):
        """A claim that is None is left out."""
        usual = {"iss": self.issuer, "aud": AUDIENCE, "sub": "ann", "exp": time.time() + 60, "groups": ["staff"]}
        claims = {name: value for name, value in (usual | claims).items() if value is not None}
        key_id = next(reversed(self.keys))
        key = None if alg == "none" else key or self.keys[key_id]
        return jwt.encode(claims, key, alg, {"kid": key_id} if headers is None else headers)

    def consent(self, location):
        """Where the browser is sent back to."""
        query = URL(location).query
        return URL(query["redirect_uri"]).with_query(state=query["state"], code=query["nonce"])

    @asynccontextmanager
    async def running(self):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._answer)
        runner = web.AppRunner(app, shutdown_timeout=0.01)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", self._port).start()
        yield self
        await runner.cleanup()

    async def _answer(self, request):
        if self.is_down:
            raise web.HTTPBadGateway
        match request.path:
            case "/.well-known/openid-configuration":
                names = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
                answer = {"issuer": self.issuer} | {name: self.issuer + name for name in names} | self.metadata
            case "/jwks_uri":
                self.key_fetches += 1
                to_jwk = jwt.algorithms.ECAlgorithm.to_jwk
                public = [to_jwk(key.public_key(), as_dict=True) | {"kid": kid} for kid, key in self.keys.items()]
                answer = {"keys": ["odd", {"kty": "RSA", "n": 1}, {"kty": "oct", "k": "c2VjcmV0"}, *public]}
            case "/token_endpoint":
                self.token_form = await request.post()
                claims = {"aud": "app", "nonce": self.token_form["code"]} | self.id_claims
                answer = {"id_token": self.token(**claims), "access_token": "opaque"}
            case "/userinfo_endpoint":
                answer = self.user_info
        return web.json_response(answer)
