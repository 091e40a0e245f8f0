"""Posts alerts to a URL. The URL is often the only credential, so nothing here ever repeats it."""

import hmac
import json
import re
import time
import unicodedata
import urllib.request
from base64 import b64decode, b64encode
from dataclasses import asdict
from datetime import UTC, datetime
from hashlib import sha256
from http.client import HTTPException
from typing import Any, Literal
from urllib.parse import urlsplit

from sennit.core.alerts import Alert
from sennit.core.caller import DEFAULT_TENANT
from sennit.errors import SennitError, UsageError, check_choice
from sennit.journal.records import dumps

Format = Literal["json", "slack", "wecom", "feishu"]

TIMEOUT = 10

_TITLES = {
    "question": "Sennit: a question is waiting",
    "failed": "Sennit: a run has failed",
    "breaker": "Sennit: a breaker has opened",
    "budget": "Sennit: a limit was reached",
}
# Mentions and tags are written with these in all three services, and WeCom has no way to escape them.
_TO_FULL_WIDTH = str.maketrans("<>@", "\uff1c\uff1e\uff20")
# Chat clients make a link of any address, even in plain text.
_LINK_PUNCTUATION = re.compile(r":(?=//)|(?<=\w)\.(?=[A-Za-z]{2})|(?<=\d)\.(?=\d{1,3}\.\d{1,3}\.\d)")


class Webhook:
    """A webhook is a receiver for `Runtime(alerts=[...])` that posts each alert to a URL.

    "json" is signed with `secret` by the Standard Webhooks convention. "feishu" takes the bot's secret if it
    has one. "slack" and "wecom" have no signatures.
    """

    def __init__(self, url: str, *, secret: str | None = None, format: Format = "json") -> None:
        check_choice(format, "A webhook's `format`", Format)
        if not _is_url(url):
            raise UsageError(
                "A webhook's URL must be http:// or https:// and a host, in ASCII, with no spaces or login."
            )
        if format == "json" and not secret:
            raise UsageError("A JSON webhook is signed. Give it a `secret` that the receiver knows.")
        if format in ("slack", "wecom") and secret:
            raise UsageError(f"A {format} webhook takes no `secret`: its URL is the credential.")
        self._url, self._secret, self.format = url, secret or "", format
        self._key = _key(self._secret) if format == "json" else b""
        # Not even the host, which is the token at some services.
        self.name = f"{format} webhook {sha256(url.encode()).hexdigest()[:12]}"

    def __repr__(self) -> str:
        return f"<{self.name}>"

    def __call__(self, alert: Alert) -> None:
        """Post an alert, and raise SennitError unless the service has taken it."""
        now = str(int(time.time()))
        body = dumps(self._body(alert, now)).encode()
        headers = {"Content-Type": "application/json; charset=utf-8", "User-Agent": "sennit"}
        if self.format == "json":
            # A run's id may hold dots, which divide the signed parts, and what no header can carry.
            id = f"msg_{sha256(alert.id.encode()).hexdigest()[:32]}"
            signature = _signed(self._key, f"{id}.{now}.".encode() + body)
            headers |= {"webhook-id": id, "webhook-timestamp": now, "webhook-signature": f"v1,{signature}"}
        if problem := self._post(body, headers):
            raise SennitError(f"The {self.name} did not take the alert: {problem}.")

    def _body(self, alert: Alert, now: str) -> dict[str, Any]:
        title, text = _TITLES[alert.kind], _text(alert)
        match self.format:
            case "json":
                at = datetime.fromtimestamp(alert.at, UTC).isoformat()
                return {"type": f"alert.{alert.kind}", "timestamp": at, "data": asdict(alert)}
            case "slack":
                # The outer `text` is read as markup, so it holds only our own words.
                escaped = _truncated(f"{title}\n{text}".replace("&", "&amp;"), 3000)
                plain = {"type": "plain_text", "text": escaped, "emoji": False}
                return {"text": title, "blocks": [{"type": "section", "text": plain}]}
            case "wecom":
                return {"msgtype": "text", "text": {"content": _truncated(f"{title}\n{text}", 2048)}}
            case "feishu":
                # A `post` reads no markup in its text. JSON may double that, and the body may have 20 KB.
                lines = [[{"tag": "text", "text": line}] for line in _truncated(text, 9000).split("\n")]
                body = {
                    "msg_type": "post",
                    "content": {"post": {"zh_cn": {"title": title, "content": lines}}},
                }
                proof = {"timestamp": now, "sign": _signed(f"{now}\n{self._secret}".encode(), b"")}
                return body | proof if self._secret else body

    def _post(self, body: bytes, headers: dict[str, str]) -> str | None:
        """Post a body, and return what went wrong in our own words, since others' may quote the URL."""
        # With only these handlers, a redirect is a reply like any other.
        opener = urllib.request.OpenerDirector()
        for handler in (urllib.request.ProxyHandler, urllib.request.HTTPHandler, urllib.request.HTTPSHandler):
            opener.add_handler(handler())
        try:
            with opener.open(urllib.request.Request(self._url, body, headers), timeout=TIMEOUT) as reply:
                status, answer = reply.status, reply.read(10_000).decode(errors="replace").strip()
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", None)
            return f"the request failed with {type(cause if isinstance(cause, OSError) else error).__name__}"
        if 300 <= status < 400:
            return f"HTTP {status}, and redirects are not followed"
        refusal = self._refusal(answer)
        if not 200 <= status < 300:
            return f"HTTP {status}{f', {refusal}' if refusal else ''}"
        return refusal

    def _refusal(self, answer: str) -> str | None:
        """Return the error in a reply's body, if any. WeCom and Feishu report errors with HTTP 200."""
        if self.format == "json" or (self.format, answer) == ("slack", "ok"):
            return None
        if self.format == "slack" and re.fullmatch("[a-z_]{1,50}", answer) and answer not in self._url:
            return answer
        try:
            code = json.loads(answer)["errcode" if self.format == "wecom" else "code"]
        except (ValueError, LookupError, TypeError, RecursionError):
            code = None
        if self.format == "slack" or not isinstance(code, int):
            return f"the reply is not that of a {self.format} webhook"
        return f"error code {code}" if code else None


def _is_url(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return parts.scheme in ("http", "https") and has_host and re.fullmatch("[!-~]+", url) is not None


def _key(secret: str) -> bytes:
    if not secret.startswith("whsec_"):
        return secret.encode()
    text = secret.removeprefix("whsec_")
    try:
        key = b64decode(text + "=" * (-len(text) % 4), validate=True)
    except ValueError:
        key = b""
    if not key:
        raise UsageError("A webhook's `secret` starts with whsec_, so the rest must be base64.")
    return key


def _signed(key: bytes, message: bytes) -> str:
    return b64encode(hmac.digest(key, message, "sha256")).decode()


def _text(alert: Alert) -> str:
    """Describe an alert for a chat. The ids come first, so that they are not what is cut off."""
    facts = {
        "Run": f"{alert.run_id} of {alert.runnable}",
        "Question": alert.question_id,
        "For": alert.to,
        "Tenant": None if alert.tenant == DEFAULT_TENANT else alert.tenant,
        "Thread": alert.thread,
        "Text": alert.text,
    }
    return "\n".join(f"{label}: {_escaped_for_chat(fact)}" for label, fact in facts.items() if fact)


def _escaped_for_chat(text: str) -> str:
    """Return a text as one line in which a chat finds no mention, markup or link."""
    visible = "".join(c for c in " ".join(text.split()) if unicodedata.category(c) not in ("Cc", "Cf", "Cs"))
    return _LINK_PUNCTUATION.sub(r"[\g<0>]", visible.translate(_TO_FULL_WIDTH))


def _truncated(text: str, most_bytes: int) -> str:
    data = text.encode()
    if len(data) <= most_bytes:
        return text
    return re.sub("&[a-z]{0,3}$", "", data[: most_bytes - 3].decode(errors="ignore")) + "..."
