"""Where a broker is, and how to get in."""

import os
import re
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import msgspec

from edge_sdk.errors import FedrhbError

PASSWORD_VARIABLE = "FEDRHB_BROKER_PASSWORD"
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")
_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}


class Broker(msgspec.Struct, frozen=True, omit_defaults=True):
    host: str
    port: int = 1883
    tls: bool = False
    websocket_path: str | None = None
    username: str | None = None
    password: str | None = None
    ca: str | None = None
    """The certificates to trust; by default, the system's."""
    cert: str | None = None
    key: str | None = None
    ca_text: str | None = None
    """In place of `ca`, once the address has left the machine that holds that file."""

    def __str__(self) -> str:
        """The URL, without the password."""
        scheme = ("mqtt" if self.websocket_path is None else "ws") + ("s" if self.tls else "")
        user = f"{quote(self.username, safe='')}@" if self.username else ""
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{scheme}://{user}{host}:{self.port}{self.websocket_path or ''}"

    def __repr__(self) -> str:
        return f"Broker({str(self)!r})"

    def __rich_repr__(self) -> list[tuple[str, str]]:
        return [("url", str(self))]

    def with_environment(self) -> "Broker":
        """A user without a password takes it from the environment."""
        if self.username is None or self.password is not None:
            return self
        return msgspec.structs.replace(self, password=os.environ.get(PASSWORD_VARIABLE))

    def portable(self) -> "Broker":
        """With the trusted certificates inside it, so that a device needs no second file."""
        if self.ca is None:
            return self
        try:
            text = Path(self.ca).read_text("latin-1")
        except OSError as error:
            raise FedrhbError(f"cannot read {self.ca}: {error.strerror}") from error
        # Certificates alone: the same file may hold a private key.
        if not (certificates := _CERTIFICATE.findall(text)):
            raise FedrhbError(f"{self.ca} holds no PEM certificate")
        return msgspec.structs.replace(self, ca=None, ca_text="\n".join(certificates))


def parse_broker(
    url: str,
    *,
    ca: str | None = None,
    cert: str | None = None,
    key: str | None = None,
    environment: bool = True,
) -> Broker:
    """Read [mqtt|mqtts|ws|wss://][user[:password]@]host[:port][/websocket path].

    An address without a scheme uses TLS if certificates are given. One that is meant for another
    machine must not take this one's password from the `environment`.
    """
    url = url.strip()
    if "://" not in url:
        url = ("mqtts://" if ca or cert or key else "mqtt://") + url
    scheme, _, rest = url.partition("://")
    credentials, _, place = rest.rpartition("@")

    def refuse(cause: str) -> FedrhbError:
        return FedrhbError(f"{scheme + '://' + place!r} is not a broker address: {cause}")

    scheme = scheme.lower()
    if scheme not in _PORTS:
        raise refuse("it must start with mqtt://, mqtts://, ws:// or wss://")
    try:
        parts = urlsplit(f"//{place}")
        host, port = parts.hostname, parts.port
        (host or "").encode("idna")
    except ValueError:
        raise refuse("write HOST or HOST:PORT, with a port from 1 to 65535") from None
    if not host or port == 0 or " " in place or not place.isprintable():
        raise refuse("write HOST or HOST:PORT, with a port from 1 to 65535")
    path = parts.path + (f"?{parts.query}" if parts.query else "")
    websocket, tls = scheme.startswith("ws"), scheme in ("mqtts", "wss")
    if path not in ("", "/") and not websocket:
        raise refuse("only ws:// and wss:// take a path")
    if (ca or cert or key) and not tls:
        raise refuse("certificates need mqtts:// or wss://")
    if key and not cert:
        raise refuse("a private key needs its certificate")
    username, has_password, password = credentials.partition(":")
    if has_password and not username:
        raise refuse("a password needs a user name")
    ca, cert, key = (file and str(Path(file).expanduser().absolute()) for file in (ca, cert, key))
    broker = Broker(
        host,
        port or _PORTS[scheme],
        tls,
        (path or "/mqtt") if websocket else None,
        unquote(username) or None,
        unquote(password) if has_password else None,
        ca,
        cert,
        key,
    )
    return broker.with_environment() if environment else broker
