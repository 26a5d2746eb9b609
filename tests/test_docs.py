"""The Python code in the docs runs, page by page. As a script, this redraws their plots."""

import re
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib
import pytest

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
matplotlib.use("Agg")


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(page, folder):
    with chdir(folder):
        exec(compile("\n".join(code_of(page)), page.name, "exec"), {})


@pytest.mark.parametrize("page", [p for p in PAGES if code_of(p)], ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    run(page, tmp_path)
    for name in re.findall(r'savefig\("(.*?)"', page.read_text("utf-8")):
        assert (tmp_path / name).stat().st_size > 1000


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text("utf-8"))
    assert [link for link in links if not (page.parent / link).exists()] == []


if __name__ == "__main__":
    for name in "guide.md", "forecasting.md", "survival.md", "autoencoder.md":
        with tempfile.TemporaryDirectory() as folder:
            run(ROOT / "docs" / name, folder)
            for plot in Path(folder).glob("*.png"):
                shutil.copy(plot, ROOT / "docs" / "plots")
