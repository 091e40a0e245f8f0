"""Who may do what, on every route of the OpenAPI document."""

import base64
import hmac
import json
import time
from concurrent.futures import ThreadPoolExecutor

import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from sennit import Caller
from sennit.errors import UsageError
from sennit.server import Jwt
from sennit.server.errors import Refusal
from tests.server.site import SHOP, Site, listening, start

LARGE = {"text": "refund", "amount": 900}
CALLERS = ("owner", "other user", "label", "operator", "admin", "foreign admin")

# A status for each of CALLERS. With no key, or a revoked one, it is always 401.
ANYONE = (200, 200, 200, 200, 200, 200)
USERS = (200, 200, 403, 200, 200, 200)
OPERATORS = (403, 403, 403, 200, 200, 200)
ADMINS = (403, 403, 403, 403, 200, 200)
OWN_RUN = (200, 404, 404, 200, 200, 404)
INSIDE = (403, 404, 404, 200, 200, 404)
ASKED = (403, 403, 200, 403, 403, 404)
NEEDS_NO_KEY = {"GET /healthz", "POST /v1/session"}

CHAT = {"model": "slow", "messages": [{"role": "user", "content": "0"}]}
SAID = {"messageId": "1", "role": "ROLE_USER", "parts": [{"text": "0"}]}
A2A = {"jsonrpc": "2.0", "id": 1, "method": "SendMessage", "params": {"message": SAID}}
AGUI = {"threadId": "{caller}", "runId": "1", "messages": [{"id": "1", "role": "user", "content": "0"}]}
MATRIX = {
    "GET /metrics": (ADMINS,),
    "GET /v1/me": (ANYONE,),
    "DELETE /v1/session": (ANYONE,),
    "GET /v1/reload": (ANYONE,),
    "GET /v1/runnables": (ANYONE,),
    "GET /v1/kinds": (ANYONE,),
    "GET /v1/models": (ANYONE,),
    "GET /v1/models/{model}": (ANYONE,),
    "POST /v1/chat/completions": (USERS, CHAT),
    "GET /v1/a2a/{runnable}/.well-known/agent-card.json": (ANYONE,),
    "POST /v1/a2a/{runnable}": (USERS, A2A),
    "POST /v1/agui/{runnable}": (USERS, AGUI),
    "POST /v1/runs": (USERS, {"runnable": "slow", "input": 0}),
    "GET /v1/runs": (ANYONE,),
    "GET /v1/runs/{run_id}": (OWN_RUN,),
    "GET /v1/runs/{run_id}/events": (OWN_RUN,),
    "GET /v1/runs/{run_id}/records": (OWN_RUN,),
    "GET /v1/runs/{run_id}/family": (OWN_RUN,),
    "GET /v1/runs/{run_id}/outcomes": (OWN_RUN,),
    "POST /v1/runs/{run_id}/resume": (OWN_RUN, {}),
    "POST /v1/runs/{run_id}/messages": (OWN_RUN, {"value": "hello"}),
    "POST /v1/events": (OPERATORS, {"name": "paid"}),
    "POST /v1/files": (USERS,),
    "GET /v1/files/limit": (ANYONE,),
    "GET /v1/runs/{run_id}/files/{sha256}": ((404,) * 6,),  # it has none: see tests/files/test_http.py
    "GET /v1/runs/{run_id}/workspace": (INSIDE,),
    "GET /v1/runs/{run_id}/workspace/file": ((403, *(404,) * 5), None, "path=a"),  # see test_workspaces.py
    "GET /v1/runs/{run_id}/workspace/folder": (INSIDE,),
    "GET /v1/runs/{run_id}/workspace/changes": (INSIDE, None, "other={run_id}"),
    "GET /v1/runs/{run_id}/workspace/diff": (INSIDE,),
    "GET /v1/runs/{run_id}/state": (INSIDE,),
    "GET /v1/runs/{run_id}/visit": (INSIDE, None, "path=/__start__"),
    "GET /v1/runs/{run_id}/visit/raw": (INSIDE, None, "path=/__start__"),
    "GET /v1/runs/{run_id}/raw": (INSIDE, None, "seq=5"),
    "GET /v1/runs/{run_id}/under_way": (INSIDE,),
    "GET /v1/runs/{run_id}/writes": (INSIDE, None, "field=reason"),
    "GET /v1/runs/{run_id}/prompt": (INSIDE, None, "seq=4"),
    "GET /v1/runs/{run_id}/diff": (INSIDE, None, "other={run_id}"),
    "POST /v1/runs/{run_id}/fork": (INSIDE, {"at": 6}),
    "POST /v1/runs/{run_id}/replay": (INSIDE, {}),
    "GET /v1/threads": (ANYONE,),
    "GET /v1/threads/{thread}/transcript": (OWN_RUN,),
    "GET /v1/threads/{thread}/chat": (OWN_RUN,),
    "POST /v1/markdown": (ANYONE, {"text": "*a*"}),
    "PUT /v1/threads/{thread}/title": (OWN_RUN, {"title": "Tea"}),
    "GET /v1/questions": (ANYONE,),
    "GET /v1/outcomes": (ANYONE,),
    "GET /v1/questions/{question_id}": (ASKED,),
    "GET /v1/stats": (OPERATORS,),
    "GET /v1/series": (OPERATORS,),
    "GET /v1/settings": (OPERATORS,),
    "PUT /v1/settings/{name}": (OPERATORS, {"variants": []}),
    "GET /v1/breakers": (OPERATORS,),
    "POST /v1/breakers/{name}/close": ((403, 403, 403, 403, 404, 404),),  # none has seen a failure
    "GET /v1/keys": (ADMINS,),
    "POST /v1/keys": (ADMINS, {"roles": ["user"]}),
    # These use up what their ids name.
    "DELETE /v1/keys/{key_id}": ((403, 403, 403, 403, 200, 404),),
    "POST /v1/questions/{question_id}/answer": (ASKED, {"value": False}),
    "POST /v1/runs/{run_id}/cancel": (OWN_RUN,),
    "DELETE /v1/threads/{thread}": (OWN_RUN,),
}


def test_every_route_has_a_row(site):
    paths = site.holding(None).get("/openapi.json").json()["paths"]
    assert {f"{method.upper()} {path}" for path in paths for method in paths[path]} == {
        *MATRIX,
        *NEEDS_NO_KEY,
    }


def test_each_caller_on_each_route(site):
    roles = ("user", "user", "finance", "operator", "admin")
    clients = [site.client(role, tenant="matrix") for role in roles]
    clients.append(site.client("admin", "finance", tenant="foreign"))
    owner, _, label, _, admin, _ = clients
    revoked, spare = (admin.post("/v1/keys", json={"roles": ["admin"]}).json() for _ in range(2))
    admin.delete(f"/v1/keys/{revoked['key']['id']}").raise_for_status()
    callers = dict(zip(CALLERS, clients, strict=True))
    callers |= {"no key": site.holding(None), "revoked": site.holding(revoked["secret"])}
    run = start(owner, "ticket", LARGE, thread="the owner's")
    [question] = label.get("/v1/questions").json()["items"]
    ids = {"run_id": run["id"], "question_id": question["id"], "key_id": spare["key"]["id"]}
    ids["thread"] = run["thread"]
    wrong = []
    for route, row in MATRIX.items():
        (statuses, body, query), (method, path) = (*row, None, None)[:3], route.split()
        address = f"{path}?{query or ''}".format(
            **ids, sha256="0" * 64, model="slow", runnable="slow", name="shop threshold"
        )
        # Those who are refused go first, while there is still something to refuse.
        expected = sorted(zip(callers, (*statuses, 401, 401), strict=True), key=lambda pair: -pair[1])
        for name, status in expected:
            own = json.loads(json.dumps(body).replace("{caller}", name))
            response = callers[name].request(method, address, json=own, headers={"A2A-Version": "1.0"})
            if (200 if response.status_code == 204 else response.status_code) != status:
                wrong.append((route, name, response.status_code, response.text[:200]))
            secrets = [] if name == "label" else ["fraud"]
            if name in ("other user", "foreign admin") and response.is_success:
                secrets += ids.values()
            wrong += [(route, name, secret) for secret in secrets if secret in response.text]
    assert wrong == []


def test_another_tenants_id_in_a_query_is_as_unknown_as_any(site):
    here, there = site.client("operator", tenant="here"), site.client("operator", tenant="there")
    theirs, ours = start(there, "confirm", "x"), start(here, "confirm", "x")
    for path, id in [
        ("/v1/runs?after=", theirs["id"]),
        ("/v1/questions?after=", theirs["questions"][0]["id"]),
        (f"/v1/runs/{ours['id']}/diff?other=", theirs["id"]),
    ]:
        known, unknown = here.get(path + id), here.get(path + "nothing")
        assert (known.status_code, known.text.replace(id, "nothing")) == (404, unknown.text)


def test_an_idempotency_key_is_its_callers_own(site):
    def complete(client):
        return client.post("/v1/chat/completions", json=CHAT, headers={"Idempotency-Key": "1"}).json()["id"]

    first, second, foreign = site.client("user"), site.client("user"), site.client("user", tenant="far")
    assert len({complete(client) for client in (first, first, second, foreign)}) == 3


def test_of_two_users_who_start_a_thread_at_once_only_one_gets_it(site):
    users = [site.client("user", tenant="race") for _ in range(2)]

    def join(user, thread):
        return user.post("/v1/runs", json={"runnable": "slow", "input": 0, "thread": thread}).status_code

    with ThreadPoolExecutor(2) as pool:
        assert [sorted(pool.map(join, users, [thread] * 2)) for thread in "abcdefgh"] == [[200, 403]] * 8


def test_a_user_may_give_a_file_by_its_bytes_and_not_by_an_address(site):
    user, file = site.client("user"), {"media_type": "image/png", "data": "AAAA", "url": ""}
    assert start(user, "parrot", ["Look.", file])["status"] == "done"
    value, run = ["Look.", file | {"url": f"{site.address}/healthz"}], start(user, "confirm", "x")
    for path, body in [
        ("/v1/runs", {"runnable": "parrot", "input": value}),
        (f"/v1/runs/{run['id']}/messages", {"value": value}),
        (f"/v1/runs/{run['id']}/messages", {"value": {"media_type": "image/png", "url": site.address}}),
        (f"/v1/questions/{run['questions'][0]['id']}/answer", {"value": value}),
    ]:
        response = user.post(path, json=body)
        assert (response.status_code, "by its `url`" in response.text) == (422, True)


def test_only_the_health_check_answers_to_any_host(site):
    user, host = site.client("user"), {"Host": "evil.example"}
    statuses = [user.get(path, headers=host).status_code for path in ("/healthz", "/v1/runs/healthz")]
    assert statuses == [200, 400]


def claims(**changes):
    given = {"iss": "idp", "aud": "sennit", "sub": "li", "exp": time.time() + 600, "tenant": "jwt"}
    return {
        name: value for name, value in (given | {"roles": ["user"]} | changes).items() if value is not None
    }


def signed(key, kid="k1", **changes):
    return jwt.encode(claims(**changes), key, "RS256", {"kid": kid})


def forged(algorithm, secret=None):
    def text(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    start = ".".join(text(json.dumps(part).encode()) for part in ({"alg": algorithm, "kid": "k1"}, claims()))
    return f"{start}.{text(hmac.digest(secret, start.encode(), 'sha256')) if secret else ''}"


def test_a_jwt_names_the_caller(site, provider):
    li = site.holding(signed(provider.key, roles="user finance"))
    assert li.get("/v1/me").json() == {"id": "li", "tenant": "jwt", "roles": ["finance", "user"]}
    path = f"/v1/runs/{start(li, 'slow', 0)['id']}"
    others = [{}, {"sub": "wu"}, {"tenant": "elsewhere", "roles": ["admin"]}]
    statuses = [site.holding(signed(provider.key, **other)).get(path).status_code for other in others]
    assert statuses == [200, 404, 404]
    assert site.holding(signed(provider.key, roles=None)).get("/v1/me").json()["roles"] == []


def test_a_jwt_can_have_a_fixed_tenant_and_roles(provider):
    tokens = Jwt("idp", "sennit", provider.address, tenant="acme", roles=["user"])
    assert tokens.caller_of(signed(provider.key, tenant=None, roles=None)) == Caller("li", "acme", ["user"])
    claiming = signed(provider.key, tenant="zenith", roles=["finance"])
    assert tokens.caller_of(claiming) == Caller("li", "acme", ["user", "finance"])


@pytest.mark.parametrize("options", [{"tenant": ""}, {"tenant": "acme", "tenant_claim": "org"}])
def test_a_fixed_tenant_that_is_empty_or_given_twice_is_refused(provider, options):
    with pytest.raises(UsageError, match="tenant"):
        Jwt("idp", "sennit", provider.address, **options)


@pytest.mark.slow
def test_the_command_line_fixes_a_jwts_tenant(tmp_path, provider):
    tokens = ("--jwt-issuer", "idp", "--jwt-audience", "sennit", "--jwks-url", provider.address)
    with Site(tmp_path, "serve", SHOP, *tokens, "--jwt-tenant", "acme", "--jwt-role", "user") as site:
        me = site.holding(signed(provider.key, tenant=None, roles=None)).get("/v1/me")
    assert me.json() == {"id": "li", "tenant": "acme", "roles": ["user"]}


def test_a_jwt_that_is_wrong_in_any_way_is_refused(site, provider):
    key, formats = provider.key, (serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    tokens = {
        "issuer": signed(key, iss="another"),
        "audience": signed(key, aud="another"),
        "expired": signed(key, exp=time.time() - 60),
        "not yet valid": signed(key, nbf=time.time() + 600),
        "another key": signed(rsa.generate_private_key(65537, 2048)),
        "unknown key": signed(key, kid="k2"),
        "no signature": forged("none"),
        "public key as secret": forged("HS256", key.public_key().public_bytes(*formats)),
        "another family": forged("ES256", b"x"),
        "algorithm is a list": forged(["RS256"], b"x"),
        "empty tenant": signed(key, tenant=""),
        "tenant is a list": signed(key, tenant=["jwt"]),
        "roles are a number": signed(key, roles=1),
        "not a token": "a.b.c",
        **{f"no {name}": signed(key, **{name: None}) for name in ("iss", "aud", "sub", "exp", "tenant")},
    }
    nobody = site.holding(None)
    statuses = {
        name: nobody.get("/v1/me", headers={"Authorization": f"Bearer {token}"}).status_code
        for name, token in tokens.items()
    }
    assert statuses == dict.fromkeys(tokens, 401)


@pytest.mark.parametrize("answer", [(500, b""), (200, b"<html>"), (200, b"[]"), (200, b'{"keys": []}')])
def test_a_provider_that_is_down_gives_503_and_is_not_asked_by_every_request(provider, answer):
    asked = []
    with listening(lambda _: asked.append(1) or answer) as address:
        tokens = Jwt("idp", "sennit", address)
        for _ in range(3):
            with pytest.raises(Refusal) as refusal:
                tokens.caller_of(signed(provider.key))
            assert refusal.value.response.status_code == 503
    assert len(asked) == 1
