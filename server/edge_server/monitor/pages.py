"""HTML from templates. Every value is escaped unless a template says otherwise."""

from functools import cache
from typing import Any

import jinja2

from edge_sdk.text import printable
from edge_server.monitor import words
from edge_server.monitor.columns import COLUMNS


def render(package: str, template: str, **context: Any) -> str:
    """The template comes from `package`, and may build on those of the monitor."""
    return _environment(package).get_template(template).render(context)


@cache
def _environment(package: str) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.ChoiceLoader([jinja2.PackageLoader(name) for name in (package, "edge_server.monitor")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(words=words, printable=printable, COLUMNS=COLUMNS)
    return environment
