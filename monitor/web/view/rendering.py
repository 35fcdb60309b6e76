"""The templates. Jinja escapes all that it fills in, so names from files and events stay text."""

from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from monitor.web.view import words

STATIC = Path(__file__).with_name("static")
TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
TEMPLATES.filters |= {
    name: getattr(words, name)
    for name in ("ago", "counted", "duration", "figure", "local_time", "percent", "quantity", "sentence", "spaced")
}
TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
