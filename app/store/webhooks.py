"""The allow-list of webhook addresses. It is checked when a webhook is made, and again at each delivery."""

import httpx

from app.errors import Refusal
from app.settings import Settings

_DEFAULT_PORTS = {"http": 80, "https": 443}


def allowed_url(settings: Settings, text: str) -> httpx.URL:
    """Parsed by the library that will call it, so that both mean the same host."""
    try:
        url = httpx.URL(text)
        host = url.host
    except (httpx.InvalidURL, UnicodeError):
        raise Refusal("The webhook's url is no address; write https://HOST/PATH.") from None
    if url.scheme not in _DEFAULT_PORTS or url.userinfo:
        raise Refusal("A webhook's url starts with http:// or https:// and holds no password; correct it.")
    names = {host, f"{f'[{host}]' if ':' in host else host}:{url.port or _DEFAULT_PORTS[url.scheme]}"}
    if names.isdisjoint(allowed.lower() for allowed in settings.webhook_hosts):
        raise Refusal(
            f"Webhooks may not call {host}; ask an administrator to add it to EPIPORE_WEBHOOK_HOSTS."
        )
    return url
