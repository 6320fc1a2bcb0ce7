"""TLS, passwords and WebSockets, and one clear line for each way of failing."""

import os
import socket
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt.address import parse_broker
from edge_sdk.mqtt.hub import Connected, Received
from edge_sdk.wire.topics import Publish
from edge_simulator.broker import free_port
from rig.certificates import Authority
from rig.listening import collect, connect
from rig.mosquitto import Mosquitto
from rig.process import wait_until


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    authority = Authority(folder)
    subprocess.run(["mosquitto_passwd", "-c", "-b", folder / "passwords", "me", "hush"], check=True)

    def tls(name, **options):
        cert, key = authority.issue(name, **options)
        return f"cafile {authority.ca}\ncertfile {cert}\nkeyfile {key}"

    listeners = {
        "ws": "protocol websockets\nsocket_domain ipv4",
        "wss": f"protocol websockets\nsocket_domain ipv4\n{tls('wss')}",
        "tls": tls("tls"),
        "mutual": f"{tls('mutual')}\nrequire_certificate true",
        "expired": tls("expired", days=-1),
        "misnamed": tls("misnamed", address="127.0.0.2"),
    }
    ports = {name: free_port() for name in listeners}
    extra = f"allow_anonymous false\npassword_file {folder / 'passwords'}\n" + "\n".join(
        f"listener {ports[name]} 127.0.0.1\n{lines}" for name, lines in listeners.items()
    )
    cert, key = authority.issue("client")
    files = {"ca": authority.ca, "cert": cert, "key": key}
    with Mosquitto(folder, extra) as mosquitto:
        wait_until(lambda: "running" in mosquitto.log.read_text())
        ports |= {"plain": mosquitto.port, "closed": free_port()}
        places = {name: f"127.0.0.1:{port}" for name, port in ports.items()}
        yield SimpleNamespace(
            broker=lambda url, *names: parse_broker(url.format(**places), **{n: files[n] for n in names})
        )


def failure(hub, broker):
    hub.open(broker, "a", ["t"], patient=False)
    with pytest.raises(FedrhbError) as error:
        collect(hub, Connected)
    line = str(error.value)
    assert str(broker) in line
    assert "\n" not in line
    assert "hush" not in line
    return line


@pytest.mark.parametrize(
    "address",
    [
        ("mqtt://me:hush@{plain}",),
        ("mqtts://me:hush@{tls}", "ca"),
        ("mqtts://me:hush@{mutual}", "ca", "cert", "key"),
        ("ws://me:hush@{ws}",),
        ("wss://me:hush@{wss}", "ca"),
    ],
)
def test_parts_cross_every_kind_of_listener(hub, site, address):
    link = connect(hub, site.broker(*address), "a", "t", patient=False)
    sent = [os.urandom(size) for size in (1, 32_768, 3) * 2]
    for payload in sent:
        link.publish(Publish("t", payload))
    assert [event.payload for event in collect(hub, Received, len(sent))] == sent


@pytest.mark.parametrize(
    ("cause", "address"),
    [
        ("connection refused", ("{closed}",)),
        ("wants credentials", ("{plain}",)),
        ("FEDRHB_BROKER_PASSWORD", ("me@{plain}",)),
        ("refused the credentials", ("me:hush2@{plain}",)),
        ("not trusted", ("mqtts://me:hush@{tls}",)),
        ("not trusted", ("wss://me:hush@{wss}",)),
        ("clock", ("mqtts://me:hush@{expired}", "ca")),
        ("mismatch", ("mqtts://me:hush@{misnamed}", "ca")),
        ("client certificate", ("mqtts://me:hush@{mutual}", "ca")),
        ("unencrypted PEM", ("mqtts://me:hush@{mutual}", "ca", "cert")),
        ("TLS", ("mqtts://me:hush@{plain}", "ca")),
        ("not an MQTT server", ("me:hush@{tls}",)),
        ("WebSocket", ("ws://me:hush@{plain}",)),
    ],
)
def test_a_first_failure_names_its_cause(hub, site, cause, address):
    assert cause in failure(hub, site.broker(*address))


def test_an_unknown_host(hub, monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", Mock(side_effect=socket.gaierror(-2, "Name not known")))
    assert "DNS cannot resolve broker.invalid" in failure(hub, parse_broker("broker.invalid"))


def test_a_web_server(hub):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        # The line break in the password is what makes a web server answer.
        assert "not an MQTT server" in failure(hub, parse_broker(f"me:%0A@127.0.0.1:{server.server_port}"))


def test_a_port_that_never_answers(hub, monkeypatch):
    monkeypatch.setattr("edge_sdk.mqtt.link.ANSWER_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert "timeout" in failure(hub, parse_broker(f"127.0.0.1:{mute.getsockname()[1]}"))
