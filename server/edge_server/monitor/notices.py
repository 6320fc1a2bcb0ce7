"""What the terminal and the dashboard both say in words."""

from edge_server.monitor.board import JobView, Snapshot
from edge_server.status import JobStatus


def progress(status: JobStatus) -> str:
    return f"{status.round:,}" + (f" of {status.rounds:,}" if status.rounds else "")


def board_notices(snapshot: Snapshot) -> list[str]:
    notices = []
    if not snapshot.connected:
        notices.append("No link to the broker: what is shown may be old. Trying again.")
    elif not snapshot.jobs:
        notices.append("No job has published its status on this broker yet.")
    if snapshot.unreadable:
        notices.append(f"Messages on the status topics that could not be read: {snapshot.unreadable:,}.")
    if snapshot.forgotten:
        notices.append(
            f"Jobs and devices dropped to stay within the monitor's limits: {snapshot.forgotten:,}."
        )
    return notices


def job_notices(job: JobView) -> list[str]:
    if job.status is None:
        return ["The aggregator has published no status."]
    notices = []
    if job.status.state == "offline":
        notices.append("The aggregator is offline: what is shown may be old.")
    elif job.status.waiting_for:
        notices.append(f"Waiting for {job.status.waiting_for}")
    if len(job.devices) < job.status.online:
        notices.append(
            f"The status of {len(job.devices):,} of {job.status.online:,} online devices has arrived."
        )
    return notices
