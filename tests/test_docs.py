"""The Python code in the docs runs, page by page.

As a script, this redraws their plots, or only those of the pages that are named, as in guide.md.
"""

import re
import shutil
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest
from PIL import Image

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]
matplotlib.use("Agg")
QUICK = "README.md", "first-model.md", "estimators.md", "files.md"


def code_of(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def run(page, folder):
    with chdir(folder):
        exec(compile("\n".join(code_of(page)), page.name, "exec"), {})
    plt.close("all")  # Matplotlib warns once 20 figures are open.


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.name, marks=[] if page.name in QUICK else [pytest.mark.slow])
        for page in filter(code_of, PAGES)
    ],
)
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
    with_plots = "course.md", "guide.md", "forecasting.md", "survival.md", "autoencoder.md"
    for name in sys.argv[1:] or with_plots:
        with tempfile.TemporaryDirectory() as folder:
            run(ROOT / "docs" / name, folder)
            for plot in Path(folder).glob("*.png"):
                # A palette of 256 colours makes the file less than half as large.
                small = Image.open(plot).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE)
                small.save(ROOT / "docs" / "plots" / plot.name, optimize=True)
