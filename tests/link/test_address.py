from urllib.parse import quote

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.pretty import pretty_repr

from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt.address import Broker, parse_broker


@pytest.mark.parametrize(
    ("url", "broker"),
    [
        ("plant.example", Broker("plant.example", 1883)),
        (" plant.example:1884\n", Broker("plant.example", 1884)),
        ("MQTT://[::1]:9/", Broker("::1", 9)),
        ("mqtts://plant.example", Broker("plant.example", 8883, tls=True)),
        ("ws://plant.example", Broker("plant.example", 80, websocket_path="/mqtt")),
        ("wss://plant.example/a?b=c", Broker("plant.example", 443, True, "/a?b=c")),
        ("mqtt://me:p@s/s#:@plant.example", Broker("plant.example", username="me", password="p@s/s#:")),
    ],
)
def test_addresses(url, broker):
    assert parse_broker(url) == broker
    assert parse_broker(str(broker)) == msgspec.structs.replace(broker, password=None)


@pytest.mark.parametrize(
    "url",
    ["http://me:hush@a", "me:hush@", "me:hush@a:0", "me:hush@a:99999", ":hush@a", "a/b", "a b", "a..b", ""],
)
def test_bad_addresses_are_refused_without_the_password(url):
    with pytest.raises(FedrhbError, match="not a broker address") as error:
        parse_broker(url)
    assert "hush" not in str(error.value)


def test_certificates_never_travel_with_a_plain_connection():
    assert parse_broker("plant.example", ca="ca.crt").tls
    with pytest.raises(FedrhbError, match="mqtts://"):
        parse_broker("mqtt://plant.example", ca="ca.crt")


def test_password_from_the_environment_is_never_shown(monkeypatch):
    monkeypatch.setenv("FEDRHB_BROKER_PASSWORD", "hush")
    broker = parse_broker("me@plant.example")
    assert broker.password == "hush"
    assert "hush" not in f"{broker} {broker!r} {pretty_repr(broker)}"
    assert parse_broker("plant.example").password is None


@given(st.text(min_size=1), st.text())
def test_any_credentials_survive_quoting(username, password):
    broker = parse_broker(f"mqtt://{quote(username, safe='')}:{quote(password, safe='')}@a")
    assert (broker.username, broker.password) == (username, password)


@given(st.text("mqtws:/@[].1a%? \0é", max_size=16))
def test_any_text_is_an_address_or_a_clear_error(text):
    try:
        assert parse_broker(text).host
    except FedrhbError as error:
        assert "not a broker address" in str(error)
