"""Sphinx's settings for `make docs`. The pages are plain Markdown, and the README is the first."""

import re
from pathlib import Path

project = "asyncdata"
extensions = ["myst_parser"]
html_theme = "furo"
html_title = project
html_show_copyright = False

root_doc = "README"
include_patterns = ["README.md", "docs/*.md", "asyncdata/data/README.md"]
exclude_patterns = [".*", "bench", "build", "tests"]
myst_heading_anchors = 4


def add_contents(app, name, source):
    """The sidebar follows the README's links. A page that the README leaves out fails the build."""
    if name == root_doc:
        pages = dict.fromkeys(re.findall(r"\]\(([\w/-]+)\.md\)", source[0]))
        source[0] += "\n```{toctree}\n:hidden:\n\n" + "\n".join(pages) + "\n```\n"


def add_index(app, error):
    if error is None:
        site = Path(app.outdir)
        (site / "index.html").write_bytes((site / f"{root_doc}.html").read_bytes())


def setup(app):
    app.connect("source-read", add_contents)
    app.connect("build-finished", add_index)
