"""A run's outcome in a few lines of plain text."""

from edge_sdk.text import aligned, printable
from edge_server.monitor import words
from edge_server.status import RunResult


def savings(result: RunResult) -> tuple[str, str]:
    """Against float32 models both ways: without set-up, and with it."""
    spent = result.bytes_up + result.bytes_down
    return (
        words.times(result.bytes_fedavg, spent),
        words.times(result.bytes_fedavg + result.bytes_setup, spent + result.bytes_setup),
    )


def extent(result: RunResult) -> str:
    counts = {"device": result.devices, "round": result.rounds, "parameter": result.parameters}
    return ", ".join(words.counted(count, noun) for noun, count in counts.items())


def description(result: RunResult) -> str:
    return f"{printable(result.policy)}, {extent(result)}, seed {result.seed}"


def summary(result: RunResult) -> str:
    saving, with_setup = savings(result)
    lines = {
        words.metric_name(name): words.metric_value(name, value)
        for name, value in words.scalars(result.metrics, result.headline).items()
    }
    if not lines and result.epsilon is not None:
        lines["untested"] = "private devices send no test figures: give the job a test set"
    lines["uploads"] = f"{result.uploads:,} of {result.devices * result.rounds:,}"
    lines["bytes"] = (
        f"{words.size(result.bytes_up)} up, {words.size(result.bytes_down)} down, "
        f"{words.size(result.bytes_setup)} of set-up"
    )
    if result.rounds:
        fedavg = words.size(result.bytes_fedavg)
        lines["saving"] = f"{saving} against FedAvg's {fedavg}; {with_setup} with set-up"
    if result.epsilon is not None:
        lines["privacy"] = f"epsilon {words.number(result.epsilon)}"
    if result.refusals:
        lines["refused"] = words.counts(result.refusals)
    if troubled := [name for name, device in result.fleet.items() if device.error]:
        first = printable(f"{troubled[0]}: {result.fleet[troubled[0]].error}")
        lines["trouble"] = first + (f" (and {len(troubled) - 1:,} more)" if len(troubled) > 1 else "")
    lines["time"] = f"{result.wall_s:.1f} s"
    heading = f"{result.job}{' (synthetic data)' if result.synthetic else ''}: {description(result)}"
    return "\n".join([heading, *(f"  {line}" for line in aligned(list(lines.items()), "<<"))])
