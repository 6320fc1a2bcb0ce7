"""mosquitto-config, doctor and the systemd units, as an operator uses them."""

import configparser
import shlex
import signal
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

from edge_sdk.enrolment import read_enrolment
from edge_sdk.errors import FedrhbError
from edge_sdk.mqtt.address import parse_broker
from edge_sdk.mqtt.hub import Connected, Disconnected
from edge_sdk.wire.topics import Publish
from edge_simulator.broker import free_port
from fedrhb.cli import main
from rig.certificates import Authority
from rig.listening import collect, connect, linger
from rig.process import run_fedrhb

DEPLOY = Path(__file__).parents[2] / "deploy"


@pytest.fixture
def fedrhb(capsys):
    def run(*arguments, code=0):
        returned = main([*map(str, arguments)])
        printed = "".join(capsys.readouterr())
        assert returned == code, printed
        return printed

    return run


def settings_in(file):
    return dict(word.split("=", 1) for word in shlex.split(file.read_text()))


@pytest.fixture
def secure(make_fleet, start_mosquitto, fedrhb, tmp_path):
    def secure(*flags, enrol=()):
        port, out = free_port(), tmp_path / "broker"
        fleet = make_fleet(2, {"fleet.quorum": 1}, broker=parse_broker("127.0.0.1"))

        def configure():
            return fedrhb("mosquitto-config", fleet.home.path, "--out", out, "--port", port, *flags)

        def login(user):
            settings = settings_in(out / "logins" / f"{user}.env")
            _, url, _, ca = settings["BROKER_FLAGS"].split()
            return msgspec.structs.replace(
                parse_broker(url, ca=ca), password=settings["FEDRHB_BROKER_PASSWORD"]
            )

        advised = configure().partition("Enrol with: ")[2].splitlines()[0].split()
        for name in fleet.names:
            fedrhb("enroll", fleet.home.path, name, "--out", fleet.folder / f"{name}.json", *advised, *enrol)
        mosquitto = start_mosquitto(configuration=(out / "fedrhb.conf").read_text(), port=port)
        fleet.broker = login("monitor")
        brokers = {name: read_enrolment(fleet.enrolment(name)).broker for name in fleet.names}
        return SimpleNamespace(
            fleet=fleet, mosquitto=mosquitto, out=out, configure=configure, login=login, **brokers
        )

    return secure


def start_server(site):
    settings = settings_in(site.out / "logins" / "job.env")
    return site.fleet.server(*settings.pop("BROKER_FLAGS").split(), env=settings)


def test_a_job_runs_on_the_configuration_with_a_clock_in_1970_and_a_restart(secure):
    site = secure()
    fleet, server = site.fleet, start_server(site)
    fleet.device("d0", clock=(0, 0))
    victim = fleet.device("d1", held_at=2)
    victim.wait_for("held")
    victim.kill()
    fleet.device("d1")
    assert fleet.finish()["rounds"] == 3
    fleet.until(lambda: fleet.status().get("state") == "finished")
    assert (site.d0.ca, "BEGIN CERTIFICATE" in site.d0.ca_text) == (None, True)
    assert (
        site.login("job").password not in server.stderr + server.stdout + (site.out / "passwords").read_text()
    )
    readable = {file.name for file in site.out.rglob("*") if file.is_file() and file.stat().st_mode & 0o077}
    assert readable <= {"fedrhb.conf", "broker.crt"}


def test_each_login_reaches_its_own_topics_alone(secure, hub):
    site = secure("--readings", "plant/{device}/#")
    brokers = {"d0": site.d0, "d1": site.d1} | {
        user: site.login(user) for user in ("job", "monitor", "sensors")
    }
    # All ask for one client id, and none may evict another by it.
    links = {name: connect(hub, broker, "job:server", "#") for name, broker in brokers.items()}
    topics = [f"fedrhb/job/{t}" for t in ("a", "status", "devices/d0", "u/d0", "u/d1", "d/d0", "d/d1")]
    for name, link in links.items():
        for topic in [*topics, "plant/d0/heat", "fedrhb/other/a"]:
            link.publish(Publish(topic, name.encode()))
        assert link.flush(5)
    names = {link: name for name, link in links.items()}
    heard = {
        (payload.decode(), topic.removeprefix("fedrhb/job/"), names[link])
        for link, topic, payload in linger(hub, 0.5)
    }
    assert {each for each in heard if each[0] != each[2]} == {
        ("d0", "u/d0", "job"),
        ("d1", "u/d1", "job"),
        ("job", "d/d0", "d0"),
        ("job", "d/d1", "d1"),
        ("job", "devices/d0", "monitor"),
        ("job", "status", "monitor"),
        *(("job", topic, device) for topic in ("a", "status") for device in ("d0", "d1")),
        ("sensors", "plant/d0/heat", "d0"),
    }


def test_running_it_again_shuts_out_the_revoked_and_nobody_else(secure, hub, fedrhb):
    site = secure()
    links = [connect(hub, broker, "any") for broker in (site.d0, site.d1, site.login("job"))]
    certificate = (site.out / "broker.crt").read_bytes()
    fedrhb("revoke", site.fleet.home.path, "d1")
    site.configure()
    site.mosquitto.process.send_signal(signal.SIGHUP)
    collect(hub, Disconnected)
    linger(hub, 0.7)
    assert [link.connected for link in links] == [True, False, True]
    assert "credentials" in links[1].trouble
    assert (site.out / "broker.crt").read_bytes() == certificate
    refusal = fedrhb(
        "mosquitto-config", site.fleet.home.path, "--out", site.out, "--host", "b.example", code=1
    )
    assert "does not name b.example" in refusal


def test_websockets_and_client_certificates(secure, hub, tmp_path):
    authority, port = Authority(tmp_path), free_port()
    cert, key = authority.issue("d0")
    site = secure("--websocket-port", port, "--client-ca", authority.ca, enrol=["--cert", cert, "--key", key])
    link = connect(hub, msgspec.structs.replace(site.d0, port=port, websocket_path="/mqtt"), "a")
    assert link.connected
    hub.open(msgspec.structs.replace(site.d1, cert=None, key=None), "b", (), patient=False)
    with pytest.raises(FedrhbError, match="client certificate"):
        collect(hub, Connected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--listen", "0.0.0.0"], "add --host"),
        (["--cert", "a.crt"], "go together"),
        (["--no-tls", "--client-ca", "a.crt"], "no use"),
        (["--monitor", "job"], "two logins"),
        (["--monitor", "a\ntopic readwrite #"], "cannot be a name"),
        (["--installed-at", "/etc\nallow_anonymous true"], "cannot stand"),
    ],
)
def test_bad_flags_write_nothing(make_fleet, fedrhb, tmp_path, flags, cause):
    out = tmp_path / "broker"
    assert cause in fedrhb("mosquitto-config", make_fleet(1).home.path, "--out", out, *flags, code=1)
    assert not out.exists()


def test_doctor_names_each_fault_and_passes_once_it_is_fixed(make_fleet, fedrhb, mosquitto):
    fleet = make_fleet(2)
    file, state, data = fleet.enrolment("d0"), fleet.folder / "d0", fleet.folder / "d0.npz"

    def faults(*flags, wait=0.5):
        printed = fedrhb("doctor", file, "--state", state, "--wait", wait, *flags, code=1)
        return "\n".join(line for line in printed.splitlines() if line.startswith("FAIL"))

    mosquitto.stop()
    file.chmod(0o644)
    found = faults("--data", fleet.folder / "absent.csv")
    assert all(cause in found for cause in ("chmod 600", "connection refused", "absent.csv"))
    file.chmod(0o600)
    mosquitto.start()
    assert "start `fedrhb server`" in faults("--data", data)

    fleet.server()
    fleet.device("d0")
    fleet.until(lambda: "1 of 2" in fleet.status().get("waiting_for", ""))
    printed = fedrhb("doctor", file, "--state", state, "--data", data)
    assert "knows d0's key" in printed
    assert "120 examples" in printed
    assert fleet.status("d0")["online"]

    fleet.processes["d0"].stop()
    fedrhb("revoke", fleet.home.path, "d0")
    np.savez(data, x=np.zeros((9, 3)), y=np.zeros(9))
    assert [line.split()[1] for line in faults("--data", data).splitlines()] == ["credentials", "data"]
    (state / "state.bin").write_bytes(b"fedrhb")
    found = faults()
    assert "revoked" in found
    assert "state.bin is damaged" in found


@pytest.mark.parametrize("unit", sorted(DEPLOY.glob("*.service")), ids=lambda unit: unit.name)
def test_each_unit_gives_flags_that_its_command_takes(unit, tmp_path):
    service = configparser.ConfigParser(interpolation=None)
    service.read(unit)
    line = service["Service"]["ExecStart"].replace("$BROKER_FLAGS", f"--broker 127.0.0.1:{free_port()}")
    for folder in ("/etc/", "/var/"):
        line = line.replace(folder, f"{tmp_path}/")
    # A flag that it does not take would be exit code 2.
    assert run_fedrhb(*line.split()[1:], check=False).returncode == 1
