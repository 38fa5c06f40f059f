"""Fills the HTML templates. Every value is escaped, since users and nodes choose much of the text."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from rackpulse.system.logs import printable

_TEMPLATES = Environment(
    loader=PackageLoader("rackpulse.reporting"),
    autoescape=True,
    undefined=StrictUndefined,
    finalize=lambda value: printable(value) if type(value) is str else value,
    trim_blocks=True,
    lstrip_blocks=True,
)


def render(template: str, **values: object) -> str:
    return _TEMPLATES.get_template(template).render(values)
