"""One connection's life on paho. Nothing outlives it, so nothing is replayed on the next."""

import io
import socket
import ssl
from collections.abc import Sequence
from typing import Any, Protocol

from paho.mqtt.client import Client, MQTTMessage, WebsocketConnectionError
from paho.mqtt.enums import CallbackAPIVersion

from edge_sdk import limits
from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt import causes
from edge_sdk.mqtt.address import Broker
from edge_sdk.wire.topics import Publish

ANSWER_S = 15.0
_READ_BYTES = 100_000
_CONNACK = 0x20
_LONGEST_HEADER = 2 + 65_535 + 2
_WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Broken(Exception):
    """The connection is over; the message says why."""


class Listener(Protocol):
    def on_accepted(self) -> None: ...
    def on_subscribed(self, refused: list[str]) -> None: ...
    def on_acknowledged(self, packet_id: int) -> None: ...
    def on_message(self, topic: str, payload: bytes) -> None: ...


class _Buffers:
    """Stands in for paho's socket, so that many packets share one system call."""

    def __init__(self) -> None:
        self.incoming = io.BytesIO()
        self.outgoing = bytearray()

    def recv(self, size: int) -> bytes:
        if chunk := self.incoming.read(size):
            return chunk
        raise BlockingIOError

    def send(self, packet: bytes) -> int:
        self.outgoing += packet
        return len(packet)

    def setblocking(self, flag: bool) -> None:
        """Buffers never block."""

    def close(self) -> None:
        """The connection closes the real socket, once these are written out."""


class _Client(Client):
    """Every use of paho's private names."""

    buffers: _Buffers
    stream: Any = None
    tcp: socket.socket | None = None

    def _create_socket_connection(self) -> socket.socket:
        tcp = super()._create_socket_connection()
        tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tcp = tcp
        return tcp

    def _ssl_wrap_socket(self, tcp_sock: socket.socket) -> ssl.SSLSocket:
        self.tcp = super()._ssl_wrap_socket(tcp_sock)
        return self.tcp

    def _create_socket(self) -> Any:
        self.stream = super()._create_socket()
        self.stream.setblocking(False)
        return self.buffers

    def ping(self) -> None:
        self._send_pingreq()

    def shed_oversized(self) -> bool:
        """Keep only the header of a packet past the limit, so that it is acknowledged but never held."""
        oversized = self._in_packet["remaining_length"] > limits.PACKET_BYTES
        if oversized:
            del self._in_packet["packet"][_LONGEST_HEADER:]
        return oversized


def _tls_context(broker: Broker) -> ssl.SSLContext:
    files = broker.ca or "the trusted certificates"
    try:
        context = ssl.create_default_context(cafile=broker.ca, cadata=broker.ca_text)
        if broker.cert:
            files = " with ".join(filter(None, (broker.cert, broker.key)))
            context.load_cert_chain(broker.cert, broker.key, password="")
    except OSError as error:
        cause = "it must be unencrypted PEM" if isinstance(error, ssl.SSLError) else error.strerror
        raise FedrhbError(f"cannot use {files} for TLS: {cause}") from error
    return context


class Connection:
    def __init__(
        self, broker: Broker, client_id: str, will: Publish | None, keepalive: int, listener: Listener
    ) -> None:
        self._broker = broker
        self._keepalive = keepalive
        self._listener = listener
        self._answered = False
        self._subscribing: dict[int | None, Sequence[str]] = {}
        self._buffers = _Buffers()
        client = self._client = _Client(
            CallbackAPIVersion.VERSION2,
            client_id,
            clean_session=True,
            transport="tcp" if broker.websocket_path is None else "websockets",
            reconnect_on_failure=False,
        )
        client.buffers = self._buffers
        client.connect_timeout = ANSWER_S
        client.max_inflight_messages = 0
        client.on_connect = self._on_connect
        client.on_subscribe = self._on_subscribe
        client.on_message = self._on_message
        client.on_publish = lambda _client, _data, packet_id, *_: listener.on_acknowledged(packet_id)
        if broker.websocket_path is not None:
            client.ws_set_options(broker.websocket_path)
        if broker.username is not None:
            client.username_pw_set(broker.username, broker.password)
        if will:
            client.will_set(will.topic, will.payload, qos=1, retain=will.retain)

    @property
    def reached(self) -> bool:
        """Something accepted the TCP connection."""
        return self._client.tcp is not None

    @property
    def has_unwritten(self) -> bool:
        return bool(self._buffers.outgoing)

    def dial(self) -> None:
        """DNS, TCP, TLS and WebSocket, which block; CONNECT is left waiting for `write`."""
        try:
            if self._broker.tls:
                self._client.tls_set_context(_tls_context(self._broker))
            self._client.connect(self._broker.host, self._broker.port, self._keepalive)
        except WebsocketConnectionError as error:
            raise Broken("it is not an MQTT server over WebSocket: check the port and path") from error
        except (OSError, ValueError, FedrhbError) as error:
            raise Broken(causes.describe(error, self._broker)) from error

    def fileno(self) -> int:
        return int(self._client.stream.fileno())

    def subscribe(self, topics: Sequence[str], qos: int) -> None:
        _, packet_id = self._client.subscribe([(topic, qos) for topic in topics])
        self._subscribing[packet_id] = tuple(topics)

    def publish(self, message: Publish) -> int:
        return self._client.publish(message.topic, message.payload, 1, message.retain).mid

    def ping(self) -> None:
        self._client.ping()

    def disconnect(self) -> None:
        self._client.disconnect()

    def close(self) -> None:
        if self._client.tcp:
            self._client.tcp.close()

    def read(self) -> int:
        """Take what the socket holds and tell the listener of it. Returns the number of bytes."""
        count = self._read_once()
        while self._broker.tls and self._client.stream.pending():
            count += self._read_once()
        return count

    def write(self) -> int:
        """Give the socket as much as it takes. Returns the number of bytes."""
        if self._client.want_write():
            self._client.loop_write()
        outgoing, count = self._buffers.outgoing, 0
        try:
            while outgoing and (sent := self._client.stream.send(outgoing)):
                del outgoing[:sent]
                count += sent
        except _WOULD_BLOCK:
            pass
        except OSError as error:
            raise self._broken(error) from error
        return count

    def acknowledge_now(self) -> None:
        """Most brokers use Nagle's algorithm, so a delayed TCP ACK would stall them for 40 ms."""
        if hasattr(socket, "TCP_QUICKACK") and self._client.tcp:
            self._client.tcp.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)

    def _read_once(self) -> int:
        try:
            chunk = self._client.stream.recv(_READ_BYTES)
        except _WOULD_BLOCK:
            return 0
        except OSError as error:
            raise self._broken(error) from error
        if not chunk:
            raise self._broken(ConnectionResetError())
        if not self._answered and chunk[0] != _CONNACK:
            raise Broken(causes.NOT_MQTT)
        self._answered = True
        incoming = self._buffers.incoming = io.BytesIO(chunk)
        while incoming.tell() < len(chunk):
            if self._client.loop_read():
                raise Broken("it does not speak MQTT 3.1.1")
        self._buffers.incoming = io.BytesIO()
        self._client.shed_oversized()
        return len(chunk)

    def _broken(self, error: OSError) -> Broken:
        if not isinstance(error, ConnectionError | ssl.SSLEOFError):
            return Broken(causes.describe(error, self._broker))
        return Broken("it hung up" if self._answered else causes.closed_unanswered(self._broker))

    def _on_connect(self, _client: Client, _data: None, _flags: Any, reason: Any, _properties: Any) -> None:
        if reason in ("Not authorized", "Bad user name or password"):
            raise Broken(causes.credentials_refused(self._broker))
        if reason.is_failure:
            raise Broken(f"it refused the connection: {str(reason).lower()}")
        self._listener.on_accepted()

    def _on_subscribe(self, _client: Client, _data: None, packet_id: int, reasons: Any, _: Any) -> None:
        topics = self._subscribing.pop(packet_id, ())
        self._listener.on_subscribed(
            [topic for topic, reason in zip(topics, reasons, strict=False) if reason.is_failure]
        )

    def _on_message(self, _client: Client, _data: None, message: MQTTMessage) -> None:
        if self._client.shed_oversized():
            return
        try:
            topic = message.topic
        except UnicodeDecodeError:
            return
        self._listener.on_message(topic, bytes(message.payload))
