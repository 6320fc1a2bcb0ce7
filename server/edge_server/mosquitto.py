"""A Mosquitto configuration in which each login can reach its own topics and no others."""

import base64
import hashlib
import hmac
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from pathlib import PurePath

import msgspec

from edge_sdk import limits
from edge_sdk.enrolment import Identity
from edge_sdk.mqtt.address import Broker
from edge_sdk.wire.topics import ROOT, Topics

ACL, PASSWORDS, CERTIFICATE, KEY, CLIENT_CA = "acl", "passwords", "broker.crt", "broker.key", "clients.crt"
_HASH_ROUNDS = 101  # Mosquitto's own default; the passwords are random, so more would add nothing


@dataclass(frozen=True)
class Login:
    user: str
    password: str
    reads: Sequence[str]
    writes: Sequence[str] = ()


def device_login(identity: Identity, readings: Sequence[str] = ()) -> Login:
    """The password follows from the device's key, so enrolling again changes it and nobody stores it."""
    topics, name = Topics(identity.job), identity.name
    return Login(
        f"{identity.job}~{name}",  # no name holds a tilde, so no two logins are alike
        hmac.digest(identity.device_key, b"broker password", "sha256")[:16].hex(),
        (topics.everyone, topics.down(name), topics.status, *(t.replace("{device}", name) for t in readings)),
        (topics.up(name), topics.probe(name)),
    )


def with_login(broker: Broker, identity: Identity) -> Broker:
    login = device_login(identity)
    return msgspec.structs.replace(broker, username=login.user, password=login.password)


def aggregator_login(job: str, password: str) -> Login:
    everything = (f"{ROOT}/{job}/#",)
    return Login(job, password, everything, everything)


def monitor_login(user: str, jobs: Iterable[str], password: str) -> Login:
    return Login(
        user, password, [t for job in map(Topics, jobs) for t in (job.status, job.device_status("+"))]
    )


def sensor_login(user: str, readings: Sequence[str], password: str) -> Login:
    return Login(user, password, (), [topic.replace("{device}", "+") for topic in readings])


def acl_file(logins: Iterable[Login]) -> str:
    return "\n".join(
        f"user {login.user}\n"
        + "".join(f"topic read {topic}\n" for topic in login.reads)
        + "".join(f"topic write {topic}\n" for topic in login.writes)
        for login in logins
    )


def password_file(logins: Iterable[Login]) -> str:
    def line(login: Login) -> str:
        salt = os.urandom(12)
        digest = hashlib.pbkdf2_hmac("sha512", login.password.encode(), salt, _HASH_ROUNDS)
        salt_text, digest_text = (base64.b64encode(part).decode() for part in (salt, digest))
        return f"{login.user}:$7${_HASH_ROUNDS}${salt_text}${digest_text}\n"

    return "".join(map(line, logins))


def configuration(
    folder: PurePath, address: str, port: int, websocket_port: int | None, *, tls: bool, client_ca: bool
) -> str:
    # One login cannot then evict another by taking its client id.
    listener = ["use_username_as_clientid true"]
    if tls:
        listener += [f"certfile {folder / CERTIFICATE}", f"keyfile {folder / KEY}"]
    if client_ca:
        listener += [f"cafile {folder / CLIENT_CA}", "require_certificate true"]
    lines = [
        "# Written by `fedrhb mosquitto-config`.",
        "allow_anonymous false",
        f"password_file {folder / PASSWORDS}",
        f"acl_file {folder / ACL}",
        f"max_packet_size {limits.PACKET_BYTES}",
        "max_queued_messages 100000",
        f"max_queued_bytes {limits.MESSAGE_BYTES}",
        "set_tcp_nodelay true",
        "",
        f"listener {port} {address}",
        *listener,
    ]
    if websocket_port:
        family = f"socket_domain ipv{ip_address(address).version}"
        lines += ["", f"listener {websocket_port} {address}", "protocol websockets", family, *listener]
    return "\n".join(lines) + "\n"
