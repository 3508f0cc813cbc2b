"""The plots and the README's figures come from docs/benchmarks.md."""

import re

import pytest

from benchmarks import plots
from benchmarks.page import PAGE, Page, PageError

TEXT = PAGE.read_text("utf-8")
SAMPLE = """# Benchmarks

## Kubernetes †

| Workload | Scheduler | Binds per second |
|---|---|---|
| `plain`: small pods | [Corral](a.md) | **1,200** |
| | kube-scheduler | 300 |
| `restart` | Corral | |
"""


def test_they_agree_with_the_page():
    assert not list(plots.outdated(TEXT)), "run: python -m benchmarks.plots"


def test_the_page_shows_every_plot():
    assert set(re.findall(r"\(plots/(\w+)\.svg\)", TEXT)) == set(plots.PLOTS)


def test_a_changed_figure_outdates_its_plot_and_the_readme():
    binds = Page(TEXT).cell("Kubernetes", plots.BINDS, "plain", "Corral")
    before, title, after = TEXT.partition("## Kubernetes")
    changed = plots.outdated(before + title + re.sub(rf"(?<=[ *]){binds}\b", "987,654", after))
    assert sorted(path.name for path in changed) == ["README.md", "kubernetes.svg"]
    assert all("987,654" in text for text in changed.values())


def test_bars_are_as_long_as_their_figures():
    picture = plots.draw(plots.PLOTS["kubernetes"](Page(SAMPLE)))
    ours, theirs = re.findall(r'<rect class="s\d".* width="([\d.]+)"', picture)[-2:]
    assert float(ours) == 4 * float(theirs)


def test_a_missing_figure_is_named():
    with pytest.raises(PageError, match="restart"):
        Page(SAMPLE).cell("Kubernetes", plots.BINDS, "restart")
