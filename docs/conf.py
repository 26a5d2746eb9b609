"""Sphinx's settings for the manual's site, whose source is the whole repository."""

import re
import shutil
from pathlib import Path

from tightknit import __version__

project, release = "tightknit", __version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
include_patterns = ["*.md", "docs/*.md"]
exclude_patterns = [".*"]  # Sphinx follows links, and Wine's folder has one to the whole disk.
root_doc, myst_heading_anchors = "README", 4
default_role = "literal"  # Docstrings put code in single backticks.
autodoc_typehints, autoclass_content = "none", "class"
napoleon_use_ivar, napoleon_use_rtype = True, False
html_theme, html_title = "furo", f"tightknit {release}"
html_show_copyright = html_show_sourcelink = html_copy_source = False
html_static_path, html_css_files = ["site.css"], ["site.css"]


def with_navigation(app, name, source):
    """Give the README a table of contents for each row of its table of pages."""
    if name == root_doc:
        for caption, cell in re.findall(r"^\| \*\*(.+?)\*\* \| (.+) \|$", source[0], re.MULTILINE):
            pages = "\n".join(re.findall(r"\]\((.+?)\.md\)", cell))
            source[0] += f"\n```{{toctree}}\n:hidden:\n:caption: {caption}\n\n{pages}\n```\n"


def is_skipped(app, kind, name, thing, is_private, options):
    """Leave out what scikit-learn's base classes add."""
    return is_private or str(getattr(thing, "__module__", "")).startswith("sklearn")


def write_index(app, error):
    if not error:
        shutil.copy(Path(app.outdir, f"{root_doc}.html"), Path(app.outdir, "index.html"))


def setup(app):
    app.connect("source-read", with_navigation)
    app.connect("autodoc-skip-member", is_skipped)
    app.connect("build-finished", write_index)
