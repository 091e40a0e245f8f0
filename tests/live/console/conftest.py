from uuid import uuid4

import pytest

from tests.live.browser import sign_in


@pytest.fixture
def tenant():
    """A tenant of the test's own."""
    return f"t-{uuid4().hex[:12]}"


@pytest.fixture(params=["key", "jwt"])
def token_for(request, site, tenant):
    """A function from a user and their roles to a token. The test runs with an API key, and with a JWT."""
    make = site.key if request.param == "key" else site.jwt
    return lambda user, *roles: make(*roles, tenant=tenant, user=user)


@pytest.fixture
def operator(site, page, tenant):
    """An operator's client, with the page signed in as that operator."""
    sign_in(page, site.address, token := site.jwt("operator", tenant=tenant))
    return site.holding(token)
