"""A server process for the console, with an identity provider and a model provider of its own."""

import json
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm
from playwright.sync_api import expect

from tests.mock_provider import MockProvider
from tests.server.site import Site, listening

HERE = Path(__file__).parent

expect.set_options(timeout=15_000)


class ConsoleSite(Site):
    """A site that takes API keys and JWTs. Its app finds the model provider at $MOCK_URL."""

    def jwt(self, *roles, tenant="shop", user="li", seconds=3600):
        claims = {"iss": "idp", "aud": "sennit", "sub": user, "tenant": tenant, "roles": roles}
        return jwt.encode(claims | {"exp": time.time() + seconds}, self.signing_key, "RS256", {"kid": "k1"})

    @contextmanager
    def stopped(self):
        """Kill the server, and start it again on the same port after the block."""
        self.port = int(self.address.rpartition(":")[2])
        self.process.kill()
        self.process.communicate()
        try:
            yield
        finally:
            self.__enter__()


@contextmanager
def served(folder, app, *options, replies="Done."):
    """Serve `app`, such as "cards_app.py:app". `replies` is the model's reply, or a function of a request."""
    key = rsa.generate_private_key(65537, 2048)
    published = {"keys": [RSAAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": "k1", "use": "sig"}]}
    with ExitStack() as stack:
        keys_at = stack.enter_context(listening(lambda _: (200, json.dumps(published).encode())))
        provider = stack.enter_context(MockProvider(replies if callable(replies) else lambda _: replies))
        tokens = ("--jwt-issuer", "idp", "--jwt-audience", "sennit", "--jwks-url", keys_at)
        command = ("serve", HERE / app, *tokens, "--drain", 0, *options)
        site = ConsoleSite(folder, *command, env={"MOCK_URL": provider.url})
        site.signing_key, site.provider = key, provider
        yield stack.enter_context(site)


def visit(page, place):
    page.goto(f"{page.url.partition('#')[0]}#/{place}")


def press(within, name):
    within.get_by_role("button", name=name, exact=True).click()


def expect_status(page, status):
    expect(page.locator(".heading .badge")).to_have_text(status)
