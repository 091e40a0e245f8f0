"""Loads the certificates that HTTPS clients trust."""

import ssl
from functools import cache

import httpx2


@cache
def certificates() -> ssl.SSLContext:
    """Load the trusted certificates once, since that is nearly all the cost of making a client."""
    return httpx2.create_ssl_context()
