"""Write a Mosquitto configuration with TLS, and a password and ACLs for each enrolled device."""

import argparse
import secrets
from ipaddress import ip_address
from pathlib import Path

from edge_sdk.errors import FedrhbError
from edge_sdk.files import write_atomically
from edge_sdk.mqtt.address import PASSWORD_VARIABLE, Broker, parse_broker
from edge_sdk.wire.topics import ROOT, check_name

_CONFIGURATION = "fedrhb.conf"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", nargs="+", type=Path, metavar="DIR", help="the jobs that share the broker, from `build`")
    add("--out", required=True, type=Path, metavar="FOLDER", help="passwords and certificate in it are kept")
    add(
        "--host",
        action="append",
        metavar="NAME",
        help="a name or address that devices reach the broker by; repeat for more (default: 127.0.0.1)",
    )
    add("--listen", type=ip_address, default="127.0.0.1", metavar="IP", help="0.0.0.0 admits other machines")
    add("--port", type=_port, help="default: 8883, or 1883 with --no-tls")
    add("--websocket-port", type=_port, metavar="PORT", help="listen for WebSockets too")
    add("--cert", type=Path, metavar="FILE", help="the broker's certificate (default: a self-signed one)")
    add("--key", type=Path, metavar="FILE", help="that certificate's private key")
    add("--client-ca", type=Path, metavar="FILE", help="also demand client certificates signed by this")
    add("--no-tls", action="store_true", help="passwords travel in the clear: only inside a VPN")
    add(
        "--monitor",
        action="append",
        metavar="USER",
        help="a login that reads status; repeat for each monitor that runs at once (default: monitor)",
    )
    add(
        "--readings",
        action="append",
        type=_topic_filter,
        metavar="TOPIC",
        help="for `device --topic`: devices may read this, and the login `sensors` write it; "
        "a level {device} stands for the device's name",
    )
    add(
        "--installed-at",
        type=Path,
        metavar="FOLDER",
        help="where Mosquitto will find the files (default: --out)",
    )


def run(arguments: argparse.Namespace) -> None:
    from edge_server import mosquitto
    from edge_server.folder import JobFolder

    folders = [JobFolder(path) for path in arguments.folders]
    jobs = [folder.job.name for folder in folders]
    monitors = [check_name(user) for user in arguments.monitor or ["monitor"]]
    readings = arguments.readings or []
    sensors = ["sensors"] if readings else []
    users = jobs + monitors + sensors
    if twice := [user for user in users if users.count(user) > 1]:
        raise FedrhbError(f"two logins would be named {twice[0]!r}: each job and monitor needs its own name")
    hosts = [parse_broker(f"[{host}]" if host.count(":") > 1 else host).host for host in arguments.host or []]
    out, tls = arguments.out.absolute(), not arguments.no_tls
    home = (arguments.installed_at or out).absolute()
    if not str(home).isprintable() or set(str(home)) & set("\"'\\$` "):
        raise FedrhbError(
            f"{str(home)!r} cannot stand in a configuration: choose a path without spaces or quotes"
        )
    port = arguments.port or (8883 if tls else 1883)

    files = _tls_files(arguments, [*hosts, "127.0.0.1"])
    passwords = {user: _password_in(out / "logins" / f"{user}.env") for user in users}
    devices = [mosquitto.device_login(each, readings) for folder in folders for each in folder.identities()]
    logins = [
        *(mosquitto.aggregator_login(job, passwords[job]) for job in jobs),
        *(mosquitto.monitor_login(user, jobs, passwords[user]) for user in monitors),
        *(mosquitto.sensor_login(user, readings, passwords[user]) for user in sensors),
        *devices,
    ]
    files[mosquitto.ACL] = mosquitto.acl_file(logins).encode()
    files[mosquitto.PASSWORDS] = mosquitto.password_file(logins).encode()
    files[_CONFIGURATION] = mosquitto.configuration(
        home,
        str(arguments.listen),
        port,
        arguments.websocket_port,
        tls=tls,
        client_ca=bool(arguments.client_ca),
    ).encode()
    host, self_signed = next(iter(hosts), "127.0.0.1"), tls and not arguments.cert
    for user, password in passwords.items():
        flags = f"--broker {Broker(host, port, tls, username=user)}"
        flags += f" --ca {home / mosquitto.CERTIFICATE}" * self_signed
        files[f"logins/{user}.env"] = f'BROKER_FLAGS="{flags}"\n{PASSWORD_VARIABLE}={password}\n'.encode()

    (out / "logins").mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        write_atomically(out / name, content, private=not name.endswith((".crt", ".conf")))
    trust = f" --ca {out / mosquitto.CERTIFICATE}" * self_signed
    print(
        f"Wrote {out / _CONFIGURATION}, listening on {arguments.listen}. Device logins: {len(devices)}.\n"
        f"Aggregators and monitors find their flags and passwords in {out / 'logins'}.\n"
        f"Enrol with: --broker {Broker(host, port, tls)}{trust} --login\n"
        "After each enroll or revoke, run this again and reload Mosquitto."
    )


def _port(text: str) -> int:
    if not (text.isdecimal() and 0 < int(text) < 2**16):
        raise argparse.ArgumentTypeError("a port is a number from 1 to 65535")
    return int(text)


def _topic_filter(text: str) -> str:
    *levels, last = text.replace("{device}", "+").split("/")
    wild = [level for level in levels if level != "+"] + [last] * (last not in ("+", "#"))
    if not text.isprintable() or [*levels, last][0] in ("", "+", "#", ROOT) or set("".join(wild)) & {*"+#"}:
        raise argparse.ArgumentTypeError(f"give a topic filter outside {ROOT}/, such as plant/{{device}}/#")
    return text


def _password_in(file: Path) -> str:
    """The one from an earlier run, or a new one."""
    lines = file.read_text().splitlines() if file.exists() else []
    settings = {name: value for name, _, value in (line.partition("=") for line in lines)}
    return settings.get(PASSWORD_VARIABLE) or secrets.token_hex(16)


def _tls_files(arguments: argparse.Namespace, hosts: list[str]) -> dict[str, bytes]:
    from edge_server.certificate import check_covers, self_signed
    from edge_server.mosquitto import CERTIFICATE, CLIENT_CA, KEY

    given = {CERTIFICATE: arguments.cert, KEY: arguments.key, CLIENT_CA: arguments.client_ca}
    if arguments.no_tls and any(given.values()):
        raise FedrhbError("--no-tls leaves no use for --cert, --key or --client-ca")
    if bool(arguments.cert) != bool(arguments.key):
        raise FedrhbError("--cert and --key go together")
    files = {name: path.read_bytes() for name, path in given.items() if path}
    if arguments.no_tls or arguments.cert:
        return files
    if (earlier := arguments.out / CERTIFICATE).exists():
        check_covers(earlier.read_bytes(), hosts, earlier)
    elif not (arguments.listen.is_loopback or arguments.host):
        raise FedrhbError("add --host NAME: the certificate must name the address that devices connect to")
    else:
        certificate, key = self_signed(hosts)
        files |= {KEY: key, CERTIFICATE: certificate}  # the key first, lest a cut leave the other alone
    return files
