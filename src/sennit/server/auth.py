"""Finds out who is calling, from an API key, a JWT, or the link that was printed at start-up."""

import asyncio
import time
from collections import OrderedDict
from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import jwt

from sennit.core.caller import DEFAULT_TENANT, END_USER, OPERATOR_ROLES, Caller, check_name, label_set
from sennit.errors import UsageError
from sennit.interop.admission import NEEDS_KEY, require_role
from sennit.journal.owners import BEHIND_KEY, check_own_name
from sennit.ops.keys import PREFIX, caller_of
from sennit.runtime.runtime import Runtime
from sennit.server import sessions
from sennit.server.errors import Refusal
from sennit.server.reloading import not_loaded
from sennit.server.sessions import LocalTokens

_SIGNATURES = ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA"]
_REMEMBERED_CALLERS = 100_000
_PROVIDER_BACKOFF = 5
_INSPECTOR = "inspector"


class _SigningKeys(jwt.PyJWKClient):
    """This fetches a provider's keys, and backs off if it is down, or each request would wait to time out."""

    _retry_at = 0.0

    def fetch_data(self) -> Any:
        if time.monotonic() >= self._retry_at:
            try:
                jwt.PyJWKSet.from_dict(data := super().fetch_data())
                return data
            except (jwt.PyJWTError, OSError, ValueError):
                self._retry_at = time.monotonic() + _PROVIDER_BACKOFF
        why = "The identity provider's keys cannot be fetched. Try again."
        raise Refusal(503, "NoKeys", why, {"Retry-After": str(_PROVIDER_BACKOFF)})


@dataclass(frozen=True)
class Jwt:
    """This accepts an identity provider's tokens, which are signed with a key from `jwks_url`.

    The caller's id is the token's `sub`.
    A claim's name may have dots, for one inside another, as in "realm_access.roles".
    For tokens that do not say so themselves, `tenant` is every caller's tenant, whatever a token claims,
    and every caller holds `roles` besides those in the token.
    """

    issuer: str
    audience: str
    jwks_url: str
    tenant_claim: str = "tenant"
    roles_claim: str = "roles"
    _: KW_ONLY
    tenant: str | None = None
    roles: Collection[str] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "roles", label_set(self.roles))
        if self.tenant is not None:
            check_name(self.tenant, "The tenant of a Jwt")
            if self.tenant_claim != Jwt.tenant_claim:
                raise UsageError(
                    f"The tenant is given both as {self.tenant!r} and by the claim {self.tenant_claim!r}. "
                    "Leave one out."
                )

    @cached_property
    def _keys(self) -> _SigningKeys:
        return _SigningKeys(self.jwks_url, timeout=5)

    def caller_of(self, token: str) -> Caller:
        """Verify a token and return its caller. This may block, to fetch the provider's keys."""
        try:
            key = self._keys.get_signing_key_from_jwt(token)
            expected: dict[str, Any] = {"issuer": self.issuer, "audience": self.audience, "leeway": 30}
            claims = jwt.decode(token, key, _SIGNATURES, options={"require": ["exp", "sub"]}, **expected)
            tenant = self.tenant or _claim(claims, self.tenant_claim)
            roles = _claim(claims, self.roles_claim) or []
            listed = roles.split() if isinstance(roles, str) else roles
            if not isinstance(tenant, str):
                raise _unauthorized(
                    f"The token has no text in the claim {self.tenant_claim!r}. If the provider's tokens "
                    "name no tenant, give the server one, with --jwt-tenant or Jwt(tenant=...)."
                )
            if not isinstance(listed, list):
                raise _unauthorized(f"The token's claim {self.roles_claim!r} must be a list or text.")
            held = [*self.roles, *(role for role in listed if isinstance(role, str))]
            caller = Caller(claims["sub"], tenant, held)
            check_own_name(caller.id)
            return caller
        except jwt.ExpiredSignatureError:
            raise _unauthorized("The token has expired. Get a new one.", "TokenExpired") from None
        except (jwt.PyJWTError, UsageError) as error:
            raise _unauthorized(f"The token is not valid: {error}") from None


@dataclass(frozen=True)
class Principal:
    """A principal is whoever a request's token belongs to."""

    caller: Caller | None
    """This is None for whoever opened the printed link, who holds the store anyway and so is trusted."""
    token: str
    name: str | None = None
    """This is what to call the person, if their token says. Its `sub` is seldom made to be read."""

    @property
    def id(self) -> str:
        return self.caller.id if self.caller else "local"

    @property
    def tenant(self) -> str | None:
        return self.caller.tenant if self.caller else None

    @property
    def is_operator(self) -> bool:
        return self.caller is None or self.caller.is_operator

    @property
    def is_inspector(self) -> bool:
        """Tell whether the caller may see how a run works: its reasoning, tool calls and state."""
        return self.caller is None or self.caller.is_operator or _INSPECTOR in self.caller.roles

    def require(self, role: str) -> None:
        require_role(self.caller, role)

    def acting_for(self, person: str) -> "Principal":
        """Return the principal of one of the people behind this key, who has runs and threads of their own.

        That person is an end user, even if the key is an operator's.
        """
        self.require("user")
        id = f"{self.id}{BEHIND_KEY}{person}"
        if len(id) > 256 or not person.isprintable():  # it would not do as a caller's id
            id = f"{self.id}{BEHIND_KEY}{sha256(person.encode(errors='surrogatepass')).hexdigest()[:32]}"
        roles = {END_USER, *(self.caller.roles if self.caller else ())}.difference(OPERATOR_ROLES)
        return Principal(Caller(id, self.tenant or DEFAULT_TENANT, roles), self.token)


class Authenticator:
    """The authenticator turns tokens into principals, and limits each one's rate of requests."""

    def __init__(self, rt: Runtime, tokens: Jwt | None, requests_a_second: float) -> None:
        self._rt, self._jwt, self._rate = rt, tokens, requests_a_second
        self._verifying = asyncio.Lock()
        self.links, self.sessions = LocalTokens(), LocalTokens()
        self.knows_store = True
        """This is false while the code that names the store cannot be loaded, so no key can be checked."""
        self._full_at: OrderedDict[tuple[str | None, str], float] = OrderedDict()

    def new_link(self) -> str:
        return self.links.new()

    def redeem(self, link: str) -> str:
        """Swap a link for a session, only once, so that a link in a browser's history is worth nothing."""
        if link not in self.links:
            why = "This link has been used, or is too old. Restart the server for another."
            raise _unauthorized(why, "LinkUsed")
        self.links.remove(link)
        return self.sessions.new()

    async def identify(self, token: str | None) -> Principal:
        """Return the token's principal, or refuse it with 401."""
        if not token:
            raise _unauthorized(NEEDS_KEY)
        is_local = token.startswith(sessions.PREFIX)
        if is_local and token in self.sessions:
            return Principal(None, token)
        if token.startswith(PREFIX) and (caller := await caller_of(self._rt, token)):
            return Principal(caller, token)
        if self._jwt and token.count(".") == 2:
            async with self._verifying:  # one thread at most: sync steps need the rest
                return Principal(await asyncio.to_thread(self._jwt.caller_of, token), token, _name_in(token))
        if not self.knows_store:
            raise not_loaded()
        if is_local:
            why = "This sign-in has ended, or was for another store. Open the link that the server printed."
            raise _unauthorized(why, "SessionEnded")
        raise _unauthorized("The key is not known, or has been revoked.", "UnknownKey")

    def count_request(self, who: Principal) -> None:
        """Count a request against its caller's rate, and refuse it with 429 if there are too many."""
        # Each caller has a token bucket of a second's worth, kept as the time at which it is full again.
        key, now = (who.tenant, who.id), time.monotonic()
        full_at = max(self._full_at.get(key, now), now)
        if full_at - now > max(1 - 1 / self._rate, 0):
            why = f"More than {self._rate:g} requests a second. Slow down."
            raise Refusal(429, "TooManyRequests", why, {"Retry-After": str(int(1 / self._rate) + 1)})
        self._full_at[key] = full_at + 1 / self._rate
        self._full_at.move_to_end(key)
        if len(self._full_at) > _REMEMBERED_CALLERS:
            self._full_at.popitem(last=False)


def _name_in(verified: str) -> str | None:
    """Return the name of a token's holder, from the standard claims of OpenID Connect."""
    claims = jwt.decode(verified, options={"verify_signature": False})
    names = (claims.get(claim) for claim in ("name", "preferred_username"))
    return next(
        (name[:256] for name in names if isinstance(name, str) and name.strip() and name.isprintable()), None
    )


def _claim(claims: Any, name: str) -> Any:
    for part in [name] if name in claims else name.split("."):
        claims = claims.get(part) if isinstance(claims, dict) else None
    return claims


def _unauthorized(message: str, type: str = "Unauthorized") -> Refusal:
    return Refusal(401, type, message, {"WWW-Authenticate": "Bearer"})
