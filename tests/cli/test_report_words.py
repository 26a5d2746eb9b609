"""The report in the user's terms: its title, its names, and its counts and costs."""

import re
from html import escape, unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

from tightknit import load

QUICK = "--preset", "plain", "--hidden", "4", "--epochs", "3", "--target", "churn", "-o", "m"


@pytest.fixture
def table(run):
    random = np.random.default_rng(0)
    table = pd.DataFrame({"customer_id": random.permutation(800), "mrr": random.normal(size=800)})
    table["churn"] = np.where(table.mrr + random.normal(size=800) > 1, "yes", "no")
    table[:400].assign(notes=None).to_csv("train.csv", index=False)
    table[400:].to_csv("test.csv", index=False)
    return table[400:]


@pytest.mark.slow
def test_the_page_has_the_users_words_as_text_and_counts_the_decisions(run, table):
    trained = run("train", "train.csv", *QUICK, "--costs", "false_positive=2,false_negative=7")
    assert "'customer_id' is left out" in trained.err
    pd.DataFrame({"p_yes": np.linspace(0, 1, 400)}).to_csv("rule.csv", index=False)
    title, ours, theirs, column = (f"<b>{word} {{0}} $x$</b>" for word in ("T", "new", "old", "c"))
    names = "--title", title, "--model-name", ours, "--against-name", theirs
    names += "--column-name", f"MRR={column}", "--against", "rule.csv"
    run("evaluate", "m", "test.csv", "--report", "r.html", *names)
    page = Path("r.html").read_text("utf-8")
    assert "<b>" not in page and not re.search(r"\bmrr\b", re.sub(r'src=".*?"', "", page))
    assert f"<h1>{escape(title)}</h1>" in page and f"<title>{escape(title)}</title>" in page
    assert f"{theirs} is scored at a threshold that flags as many rows as {ours}" in unescape(page)
    assert escape(column) in page and "left out (identifiers)" in page
    warnings = unescape(page.partition("<h2>Warnings")[2].partition("<h2>")[0])
    assert "customer_id" not in warnings and "'notes' is left out (empty)" in warnings

    (_, alarms), (missed, found) = confusion_matrix(table.churn, load("m").predict(table))
    cells = re.findall("<td>(.*?)</td>", re.search("<tr class=chosen>(.*?)</tr>", page)[1])
    counts = [int(cells[i].replace(",", "")) for i in (2, 3, 5, 6, 7)]
    assert counts == [2 * alarms + 7 * missed, alarms + found, found, alarms, missed]


def test_names_that_would_be_ignored_are_refused_before_training(run, table, fits):
    for flags, message in [
        (("--title", "T"), "--title needs --report"),
        (("--report", "r.html", "--column-name", "mrr"), "COLUMN=TEXT"),
        (("--report", "r.html", "--column-name", "mr=Revenue"), "Did you mean 'mrr'"),
        (("--report", "r.html", "--column-name", "mrr=churn"), "two columns 'churn'"),
    ]:
        assert message in run("train", "train.csv", *QUICK, *flags, status=2).err
    assert not fits
