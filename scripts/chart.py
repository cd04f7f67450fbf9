"""Draws `docs/speed.svg` from the first table of `docs/performance.md`.

pip install -r scripts/requirements.txt
python scripts/chart.py
"""

import itertools
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
SERIES = {"One core": "#1f5fa8", "Two cores": "#9cc3ea"}
BAR = 0.4


def first_table(markdown: str) -> list[dict[str, str]]:
    rest = itertools.dropwhile(lambda line: not line.startswith("|"), markdown.splitlines())
    lines = itertools.takewhile(lambda line: line.startswith("|"), rest)
    header, _rule, *rows = ([cell.strip(" `×") for cell in line.strip("|").split("|")] for line in lines)
    return [dict(zip(header, row, strict=True)) for row in rows]


def draw(rows: list[dict[str, str]]) -> Figure:
    rows = sorted(rows, key=lambda row: -float(row["One core"]))
    figure = Figure(figsize=(7.5, 5.5), layout="constrained")
    axes = figure.subplots()
    for index, (series, colour) in enumerate(SERIES.items()):
        ratios = [float(row[series]) for row in rows]
        places = [place + (index - 0.5) * BAR for place in range(len(rows))]
        bars = axes.barh(places, [ratio - 1 for ratio in ratios], BAR, left=1, color=colour, label=series)
        axes.bar_label(bars, [f"{row[series]}×" for row in rows], padding=3, fontsize=8)
    axes.set_xscale("log")
    axes.set_xticks([1, 2, 5, 10, 20, 50, 100], ["1×", "2×", "5×", "10×", "20×", "50×", "100×"])
    axes.set_yticks(range(len(rows)), [row["Workload"] for row in rows])
    axes.invert_yaxis()
    axes.set_xlabel("Speed-up over the fastest of JAX, PyTorch and torch.compile")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    return figure


def main() -> None:
    matplotlib.rcParams.update({"svg.hashsalt": "primula", "svg.fonttype": "none"})
    rows = first_table((DOCS / "performance.md").read_text(encoding="utf-8"))
    draw(rows).savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
