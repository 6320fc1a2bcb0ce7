"""The command, on Mosquitto and in Chromium."""

import os
import pty
import re
import signal
import socket
import subprocess
import urllib.error
import urllib.request

import psutil
import pytest
from playwright.sync_api import expect

from edge_sdk.wire.topics import Publish
from rig.listening import connect
from rig.process import COMMAND, run_fedrhb, wait_until
from views.made_up import ESCAPES, MARKUP, device_json, job

expect.set_options(timeout=30_000)


@pytest.fixture
def retain(hub, mosquitto):
    link = connect(hub, mosquitto.broker, "publisher")

    def publish(messages):
        for topic, payload in messages.items():
            link.publish(Publish(f"fedrhb/{topic}", payload, retain=True))
        assert link.flush(30)

    return publish


@pytest.fixture
def web(start_fedrhb, mosquitto):
    def start():
        process = start_fedrhb("monitor", "--broker", mosquitto.url, "--web", "--port", 0)
        process.wait_for("dashboard at")
        return process, re.search(r"http://\S+", process.stdout)[0]

    return start


def fleet(count):
    return {
        f"pumps/devices/d{index:04}": device_json(round=3, timeline="U.U" if index else "U..", uploads=index)
        for index in range(count)
    }


def test_once_prints_more_devices_than_mosquitto_would_queue(mosquitto, retain):
    retain(fleet(3_000) | {"pumps/status": job(), "fans/status": job(), "fans/devices/x": b"{"})
    text = run_fedrhb("monitor", "--broker", mosquitto.url, "--once").stdout
    assert len(re.findall(r"^d\d{4} +online", text, re.MULTILINE)) == 3_000
    assert "fans: training" in text and "could not be read: 1" in text
    text = run_fedrhb("monitor", "--broker", mosquitto.url, "--once", "--job", "fans").stdout
    assert "fans: training" in text and "pumps" not in text


def test_the_terminal_table_is_live_and_ends_on_ctrl_c(mosquitto, retain):
    retain({"pumps/status": job()})
    screen, side = pty.openpty()
    command = [*COMMAND, "monitor", "--broker", mosquitto.url]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "140", "LINES": "30"}
    with subprocess.Popen(command, stdout=side, stderr=side, env=environment) as process:
        os.close(side)
        seen = bytearray()

        def shows(text):
            seen.extend(os.read(screen, 65_536))
            return text in seen

        try:
            wait_until(lambda: shows(b"round 3 of 20"))
            retain({"pumps/status": job(round=4), "pumps/devices/a": device_json(error=ESCAPES)})
            wait_until(lambda: shows(b"round 4 of 20") and rb"\x1b]0;title" in seen)
            assert b"\x1b]0;" not in seen
        finally:
            process.send_signal(signal.SIGINT)
        assert process.wait(20) == 0
    os.close(screen)


def test_it_outlives_the_broker_and_forgets_what_the_broker_forgot(mosquitto, retain, start_fedrhb):
    retain({"pumps/status": job()})
    monitor = start_fedrhb("monitor", "--broker", mosquitto.url)
    monitor.wait_for("pumps: training")
    mosquitto.kill()
    monitor.wait_for("No link to the broker")
    mosquitto.start()
    monitor.wait_for("No job has published")
    assert monitor.stop() == 0


def test_the_dashboard_is_live_and_markup_stays_text(retain, web, page):
    name = "<img src=x onerror=window.hacked=1>"
    status = {"policy": MARKUP, "headline": MARKUP, "waiting_for": MARKUP, "refusals": {MARKUP: 2}}
    retain(
        {
            f"{name}/status": job(**status, metrics={MARKUP: 0.5, name: 1}),
            f"{name}/devices/{name}": device_json(error=MARKUP, reason=MARKUP, round=3, timeline="U.U"),
            "pumps/status": job(state="finished"),
        }
    )
    monitor, address = web()
    page.goto(address + '?find="><img src=x>&job=' + name)
    page.fill("#find", "")
    expect(page.locator("h1")).to_have_text(name)
    expect(page.locator("#devices tbody th")).to_have_text(name)
    expect(page.locator("#devices .error")).to_have_text(MARKUP)
    expect(page.locator("#refusals td").first).to_have_text(MARKUP)
    assert page.locator("img").count() == 0 and page.locator("script").count() == 1
    assert page.locator(".grid g rect").count() == 2

    page.click("nav >> text=pumps")
    expect(page.locator(".tiles")).to_contain_text("91.25%")
    retain({"pumps/status": job(metrics={"accuracy": 0.975})})
    expect(page.locator(".tiles")).to_contain_text("97.50%")
    expect(page.locator(".tiles")).to_contain_text("150x")
    assert monitor.stop() == 0
    expect(page.locator("#stale")).to_be_visible()


def test_a_thousand_devices_can_be_paged_sorted_and_searched(retain, web, page):
    retain(fleet(1_000) | {"pumps/status": job(), "pumps/devices/d0500": device_json(error="disk full")})
    page.goto(web()[1])
    names = page.locator("#devices tbody th")
    expect(names.first).to_have_text("d0500")
    assert names.count() == 50 and page.locator("*").count() < 2_000
    page.click("text=next")
    expect(names.first).to_have_text("d0049")
    for first in ("d0000", "d0999"):
        page.click("thead >> text=uploads")
        expect(names.first).to_have_text(first)
    page.fill("#find", "D012")
    expect(names).to_have_text([f"d012{digit}" for digit in range(9, -1, -1)])
    expect(page.locator("#find")).to_be_focused()


def test_the_server_is_on_loopback_and_serves_only_its_pages(retain, web):
    retain({"pumps/status": job()})
    monitor, address = web()
    listening = [one for one in psutil.Process(monitor.popen.pid).net_connections() if one.status == "LISTEN"]
    assert [one.laddr.ip for one in listening] == ["127.0.0.1"]
    with urllib.request.urlopen(address + "metrics") as response:
        assert b'fedrhb_round{job_name="pumps"} 3.0' in response.read()
    for path, headers, code in [
        ("page.css", {}, 404),
        ("?page=x", {}, 400),
        ("", {"Host": "example.org"}, 403),
    ]:
        with pytest.raises(urllib.error.HTTPError) as refusal:
            urllib.request.urlopen(urllib.request.Request(address + path, headers=headers))
        assert refusal.value.code == code


def test_mistakes_get_one_line(mosquitto):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as taken:
        closed.bind(("127.0.0.1", 0))
        for flags, cause in [
            (["--broker", f"127.0.0.1:{closed.getsockname()[1]}"], "cannot connect"),
            (["--broker", mosquitto.url, "--job", "#"], "cannot be a name"),
            (["--broker", mosquitto.url, "--port", 1883], "add --web"),
            (["--broker", mosquitto.url, "--web", "--port", taken.getsockname()[1]], "already in use"),
        ]:
            result = run_fedrhb("monitor", *flags, check=False)
            assert result.returncode == 1 and cause in result.stderr and result.stderr.count("\n") == 1
