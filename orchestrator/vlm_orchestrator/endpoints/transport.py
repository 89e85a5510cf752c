"""HTTP to one server: its key, its proxy, and a timeout that allows for its queue."""

import asyncio
import urllib.request
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp
from yarl import URL

from vlm_orchestrator.core.secrets import Scrubber
from vlm_orchestrator.endpoints.config import EndpointConfig
from vlm_orchestrator.endpoints.outcomes import Failure
from vlm_orchestrator.endpoints.silence import SilenceWatch

MAX_REPLY_BYTES = 4_000_000
_CONNECT_S = 5
_LISTING_S = 8


class Response(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: str


def new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_S),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


def proxy_for(config: EndpointConfig) -> str | None:
    url = URL(config.base_url or "")
    if config.is_loopback or urllib.request.proxy_bypass(url.raw_authority):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


def _headers_for(config: EndpointConfig) -> dict[str, str]:
    headers = {"content-type": "application/json"}
    if key := config.api_key:
        # Azure's dated API takes a bearer token only from Entra ID, and those are JSON web tokens.
        is_azure_key = "?api-version=" in (config.base_url or "") and not key.startswith("eyJ")
        headers |= {"api-key": key} if is_azure_key else {"authorization": f"Bearer {key}"}
    return headers | {name.lower(): value for name, value in config.headers.items()}


class Transport:
    def __init__(self, session: aiohttp.ClientSession, config: EndpointConfig) -> None:
        self._session, self._config, self._proxy = session, config, proxy_for(config)
        base, mark, query = (config.base_url or "").partition("?")
        self._chat, self._models = (URL(f"{base}/{path}{mark}{query}") for path in ("chat/completions", "models"))
        self._headers = _headers_for(config)
        self.scrub = Scrubber(config.keys)
        self._silence = SilenceWatch(config.timeout, config.concurrency)

    async def list_models(self) -> Response:
        try:
            async with asyncio.timeout(_LISTING_S):
                return await self._exchange("GET", self._models, None)
        except TimeoutError:
            raise Failure("timeout", f"no answer within {_LISTING_S} s") from None

    async def chat(self, body: bytes) -> Response:
        deadline = self._silence.begin()
        try:
            async with deadline:
                response = await self._exchange("POST", self._chat, body)
        except TimeoutError:
            advice = "raise --timeout if the model needs longer"
            raise Failure("timeout", f"no reply within {self._config.timeout:g} s; {advice}") from None
        finally:
            self._silence.end(deadline)
        self._silence.replied()
        return response

    async def _exchange(self, method: str, url: URL, body: bytes | None) -> Response:
        try:
            # A redirect could carry the key, and the user's images, to another host.
            async with self._session.request(
                method, url, data=body, headers=self._headers, proxy=self._proxy, allow_redirects=False
            ) as response:
                received = bytearray()
                while chunk := await response.content.readany():
                    received += chunk
                    if len(received) > MAX_REPLY_BYTES:
                        raise Failure("too_large", f"the reply passed the limit of {MAX_REPLY_BYTES / 1e6:.0f} MB")
        except aiohttp.ClientHttpProxyError as error:
            raise Failure("unreachable", f"the proxy answered {error.status}; check HTTPS_PROXY and NO_PROXY") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            raise Failure("unreachable", str(error).replace(" ssl:default", "")) from None
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError) as error:
            said = getattr(error, "message", None)  # Not the whole error, which lists the request's headers.
            raise Failure(
                "connection", self.scrub.error(said if isinstance(said, str) else type(error).__name__)
            ) from None
        text = received.decode(errors="replace")
        is_error = response.status != 200 or (method == "POST" and '"choices"' not in text)
        return Response(
            response.status, response.headers, self.scrub.error(text) if is_error else self.scrub.reply(text)
        )
