"""MkDocs hooks that make a site of pages written to be read in the repository."""

import posixpath
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
OUTSIDE = {"README.md": "index.md", "CONTRIBUTING.md": "contributing.md", "CHANGELOG.md": "changelog.md"}


def on_config(config):
    """The navigation is the README's table of pages."""
    pages = re.findall(r"^\| \[(.*?)\]\(docs/(.*?\.md)\)", (ROOT / "README.md").read_text("utf-8"), re.MULTILINE)
    config.nav = [{"Home": "index.md"}, *({title: page} for title, page in pages), "contributing.md", "changelog.md"]


def on_files(files, config):
    for source, page in OUTSIDE.items():
        files.append(File.generated(config, page, abs_src_path=str(ROOT / source)))


def on_page_markdown(markdown, page, **_):
    folder = "" if page.file.src_uri in OUTSIDE.values() else "docs"

    def relink(link):
        text, target, anchor = link.groups()
        path = posixpath.normpath(posixpath.join(folder, target))
        if path in OUTSIDE or path.startswith("docs/"):
            return f"[{text}]({OUTSIDE.get(path, path.removeprefix('docs/'))}{anchor})"
        return text  # source code and data are not part of the site

    markdown = re.sub(r"\[([^][]*)\]\((?!\w+:)([\w./-]+)(#[\w-]+|)\)", relink, markdown)
    # In a table, GitHub needs a bar within code to be escaped, and Python-Markdown would show the backslash.
    return re.sub(r"`[^`\n]+`", lambda code: code[0].replace(r"\|", "|"), markdown)


def on_page_content(html, page, **_):
    """In a docstring, ** is a power and never bold type."""
    return re.sub(r"</?strong>", "**", html) if page.file.src_uri == "api.md" else html
