"""Self-contained HTML pages. Every value is escaped, and a page may neither run a script nor fetch anything."""

from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render_page(template: str, **values: Any) -> bytes:
    pages = Environment(loader=PackageLoader("mv3d.reports", "."), autoescape=True, undefined=StrictUndefined)
    pages.filters["n"] = "{:,}".format
    return pages.get_template(template).render(values).encode(errors="backslashreplace")
