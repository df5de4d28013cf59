"""A report as one HTML file that needs no network."""

import base64
import hashlib

import jinja2

from workbench import __version__
from workbench.model import units
from workbench.model.kernel import format_config
from workbench.reports import charts, facts, measured
from workbench.reports.data import RunReport
from workbench.resources import resource_path


def render_html(report: RunReport) -> str:
    folder = resource_path("templates")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(folder),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        time=units.format_time,
        bytes=units.format_bytes,
        bandwidth=units.format_bandwidth,
        share=units.format_share,
        config=format_config,
        count=lambda value: units.UNKNOWN if value is None else f"{value:,}",
    )
    script = (folder / "report.js").read_text(encoding="utf-8")
    return environment.get_template("report.html.j2").render(
        report=report,
        info=report.info,
        charts=charts,
        facts=facts,
        measured=measured,
        unknown=units.UNKNOWN,
        version=__version__,
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
