"""Finds the proxy that the environment names for an address."""

from contextlib import suppress
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import (  # type: ignore[attr-defined]
    getproxies_environment,
    proxy_bypass_environment,
)

from study.common.errors import UserError


def proxy_for(url: str) -> str | None:
    """Follow HTTPS_PROXY, HTTP_PROXY and NO_PROXY. This machine is always reached directly."""
    parts, proxies = urlsplit(url), getproxies_environment()
    proxy = proxies.get(parts.scheme)
    if not proxy or proxy_bypass_environment(parts.netloc):
        return None
    if _is_direct(parts.hostname or "", proxies.get("no", "")):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    if not _is_http(proxy):
        # The value is not quoted, since it may hold a password.
        raise UserError(
            f"{parts.scheme.upper()}_PROXY is not the address of an HTTP proxy. Write it like "
            f"http://proxy.example.org:3128, or add {parts.hostname} to NO_PROXY."
        )
    return proxy


def _is_http(proxy: str) -> bool:
    try:
        parts = urlsplit(proxy)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _is_direct(host: str, exceptions: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    # The standard library reads names in NO_PROXY, and not networks such as 10.0.0.0/8.
    for entry in exceptions.split(","):
        with suppress(ValueError):
            if address in ip_network(entry.strip(), strict=False):
                return True
    return address.is_loopback or address.is_unspecified
