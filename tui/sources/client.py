"""An HTTP client that reaches an index as the user's pip does."""

import contextlib
import logging
import os
import ssl
from collections.abc import Iterator, Mapping, Sequence
from urllib.request import proxy_bypass

import httpx2
from unearth.auth import MultiDomainBasicAuth
from unearth.fetchers import PyPIClient

from tui.base.errors import UsageError
from tui.runtimes.environment import proxies
from tui.sources.kinds import public_url

_DEFAULT_TIMEOUT_S = 15

# Its warnings repeat what Stoker says, and are not masked.
logging.getLogger("unearth").addHandler(logging.NullHandler())


class UnreachableError(UsageError):
    """The server gave no answer, as opposed to saying that there is no such thing."""


@contextlib.contextmanager
def network_errors(url: str) -> Iterator[None]:
    try:
        yield
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise UnreachableError(
            f"Cannot fetch {public_url(url)}: {str(error).rstrip('.') or type(error).__name__}.",
            "Check the address, the network and the proxy variables. For a requirement, "
            "--pip-index names a mirror.",
        ) from None


def _tls(pip: Mapping[str, str]) -> ssl.SSLContext | bool:
    authorities = pip.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE")
    if not authorities and not pip.get("client-cert"):
        return True
    context = ssl.create_default_context()
    if authorities:
        path = os.path.expanduser(authorities)
        context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))
    if own := pip.get("client-cert"):
        context.load_cert_chain(os.path.expanduser(own))
    return context


def _with_scheme(proxy: str | None) -> str | None:
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy or None


def open_client(pip: Mapping[str, str], indexes: Sequence[str] = ()) -> PyPIClient:
    """`pip` is pip's configuration. A login in one of `indexes` is used for that host's files."""
    trusted, variables = pip.get("trusted-host", "").split(), proxies(shares_loopback=True)

    def unverified(scheme: str, host: str) -> httpx2.HTTPTransport:
        """unearth's own transport for a trusted host goes past the proxy."""
        proxy = variables.get(f"{scheme}_proxy") or variables.get("all_proxy")
        proxy = pip.get("proxy") or (None if proxy_bypass(host) else proxy)
        return httpx2.HTTPTransport(verify=False, proxy=_with_scheme(proxy))

    try:
        client = PyPIClient(
            trusted_hosts=trusted,
            mounts={f"all://{host}": unverified("http", host) for host in trusted}
            | {f"https://{host}": unverified("https", host) for host in trusted},
            verify=_tls(pip),
            proxy=_with_scheme(pip.get("proxy")),
            timeout=float(pip.get("timeout") or pip.get("default-timeout") or _DEFAULT_TIMEOUT_S),
            follow_redirects=True,
        )
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(
            f"The certificate, proxy or timeout that pip is set to use does not work: {error}",
            "`pip config list` shows those settings. The proxy variables count too.",
        ) from None
    client.auth = MultiDomainBasicAuth(prompting=False, index_urls=indexes)
    return client
