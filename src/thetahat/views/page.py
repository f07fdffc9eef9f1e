"""One self-contained HTML page."""

from __future__ import annotations

import os
from dataclasses import dataclass
from html import escape
from pathlib import Path

from thetahat.views.saving import write_whole

# The browser itself then refuses anything that would reach the network.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; img-src data:"


@dataclass(frozen=True, repr=False)
class Page:
    """A page that opens offline and shows itself in a notebook. `html` is its text."""

    title: str
    html: str

    @classmethod
    def of(cls, title: str, body: str) -> Page:
        return cls(
            title,
            f'<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f'<link rel="icon" href="data:,">\n<title>{escape(title)}</title>\n'
            f"<style>\n{asset('page.css')}</style>\n</head>\n<body>\n{body}\n</body>\n</html>\n",
        )

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Writes the page, whole or not at all."""
        return write_whole(path, self.html.encode())

    def __repr__(self) -> str:
        return f"<Page {self.title!r}: call .save(path) and open the file>"

    def _repr_html_(self) -> str:
        return (
            f'<iframe title="{escape(self.title)}" sandbox="allow-scripts" srcdoc="{escape(self.html)}" '
            'style="width: 100%; height: 900px; border: 0"></iframe>'
        )


def asset(name: str) -> str:
    return (Path(__file__).parent / name).read_text("utf-8")
