"""Write a commented job file from a sample of the data, given as JOB or with --data."""

import argparse
import logging
import shlex
from pathlib import Path

from edge_sdk.errors import FedrhbError
from fedrhb.job_flags import add_job_arguments, job_from

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument(
        "--out", type=Path, default=Path(), metavar="DIR", help="where job.toml goes, or a .toml file's name"
    )
    parser.add_argument("--force", action="store_true", help="replace the job file if it exists")


def run(arguments: argparse.Namespace) -> None:
    from msgspec.structs import replace

    from edge_sdk.data.files import FileSource
    from edge_sdk.data.infer import examine
    from edge_sdk.files import write_atomically
    from fedrhb.job_draft import draft

    if arguments.job and not arguments.job.lower().endswith(".toml"):
        arguments.data, arguments.job = [arguments.job, *(arguments.data or ())], None
    path: Path = arguments.out if arguments.out.suffix == ".toml" else arguments.out / "job.toml"
    if path.exists() and not arguments.force:
        raise FedrhbError(f"{path} exists: give another --out, or --force to replace it")
    job = job_from(arguments)
    if not job.data.paths:
        raise FedrhbError("give a sample of the data: fedrhb init --data FILE")

    findings = examine(job)
    schema, notes = findings.schema, list(findings.guesses)
    flags = [name for name, leak in findings.giveaways.items() if leak.is_flag]
    if len(flags) == len(schema.numbers) + len(schema.categories):
        flags = []
    for name, leak in findings.giveaways.items():
        advice = (
            "so it is in data.ignore"
            if name in flags
            else "so add it to data.ignore unless it is known in time"
        )
        notes.append(f"warning: {leak.remark}, {advice}")
    if flags:
        spec = replace(
            schema.spec,
            ignore=(*schema.spec.ignore, *flags),
            paths=job.data.paths,
            test=job.data.test,
            test_life=job.data.test_life,
        )
        schema = examine(replace(job, task=schema.task, data=spec)).schema
    source = FileSource(job.data.paths)
    plan = source.plan(schema)
    for note in notes + source.notes():
        log.warning("%s", note)
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, draft(job, schema, path.parent).encode())
    print(
        f"Wrote {path}: {schema.task}, inputs of shape {schema.input_shape}, {len(plan.train):,} examples "
        f"to train on.\nNext: fedrhb simulate {shlex.quote(str(path))}"
    )
