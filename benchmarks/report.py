"""Turn the records of a run into the table and the chart that the docs show."""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from benchmarks.contenders import CONTENDERS, OURS, PYTORCH, STOCK
from benchmarks.measure import MODES

Records = Sequence[dict[str, Any]]
BEST = "the best other library"


def speed_up(result: dict[str, Any], peer: str) -> float | None:
    seconds = result["seconds"]
    peers = seconds.keys() - {OURS, STOCK} if peer == BEST else seconds.keys() & {peer}
    return min(seconds[name] for name in peers) / seconds[OURS] if peers else None


def line(record: dict[str, Any]) -> str:
    """A layer's result in brief."""
    parts = [f"{record['name']:<36}"]
    for mode in MODES:
        ratios = [number(speed_up(record[mode], peer)) for peer in (PYTORCH, BEST, STOCK)]
        parts.append(f"{record[mode]['seconds'][OURS] * 1e3:8.3f} ms, x {' '.join(ratios):<18}")
    return "".join(parts)


def summary(records: Records) -> list[list[str]]:
    rows = [["speed-up over", *(f"{mode}: mean (least; losses)" for mode in MODES)]]
    others = {name for r in records for mode in MODES for name in r[mode]["seconds"]} - {
        OURS,
        STOCK,
    }
    for peer in (*list(CONTENDERS)[1:], *[BEST] * (len(others) > 1)):
        columns = [list(filter(None, (speed_up(r[mode], peer) for r in records))) for mode in MODES]
        if any(columns):
            rows.append([peer, *map(_mean_and_least, columns)])
    return rows


def tables(records: Records, heading: str, least: int | None = None) -> str:
    """reStructuredText. With `least`, that many worst against PyTorch, and two against stock."""
    parts = [heading, rst_table(summary(records))]
    for mode in MODES:
        names = [n for n in CONTENDERS if any(n in r[mode]["seconds"] for r in records)]
        rows = [[mode, *names, "floor", f"over {PYTORCH}", "times the floor"]]
        by_speed_up = sorted(
            records, key=lambda r, mode=mode: speed_up(r[mode], PYTORCH) or math.inf
        )
        by_stock = sorted(records, key=lambda r, mode=mode: speed_up(r[mode], STOCK) or math.inf)
        worst = {r["name"]: r for r in by_speed_up[:least] + by_stock[: 2 * (STOCK in names)]}
        for record in worst.values() if least else records:
            result = record[mode]
            rows.append(
                [
                    record["name"],
                    *(cell(result, name) for name in names),
                    number(result["floor"] * 1e3),
                    number(speed_up(result, PYTORCH)),
                    number(result["seconds"][OURS] / result["floor"]),
                ]
            )
        parts.append(rst_table(rows))
    return "\n\n".join(parts) + "\n"


def rst_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["=" * width for width in widths]
    lines = (map(str.ljust, row, widths) for row in (rule, rows[0], rule, *rows[1:], rule))
    return "\n".join("  ".join(cells).rstrip() for cells in lines)


def chart(runs: dict[str, Records], title: str, path: Path) -> None:
    """One panel for each precision."""
    figure = Figure(figsize=(9, 1 + 2.2 * len(runs)), layout="constrained")
    panels = figure.subplots(len(runs), squeeze=False, sharex=True)[:, 0]
    for axes, (precision, records) in zip(panels, runs.items(), strict=True):
        series = {
            mode: {r["name"]: ratio for r in records if (ratio := speed_up(r[mode], PYTORCH))}
            for mode in MODES
        }
        _bars(axes, series, f"{precision}: times {PYTORCH}")
    figure.suptitle(title, fontsize=9)
    figure.savefig(path, dpi=110)


def models_chart(series: dict[str, dict[str, float]], title: str, path: Path) -> None:
    """By peer, and then by a model's title."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    short = {
        f"over {peer}": {"\n".join(name.split(", ")[:2]): ratio for name, ratio in ratios.items()}
        for peer, ratios in series.items()
    }
    _bars(figure.subplots(), short, "speed-up of the patched model")
    figure.suptitle(title, fontsize=9)
    figure.savefig(path, dpi=110)


def _bars(axes: Any, series: dict[str, dict[str, float]], unit: str) -> None:
    names = list(dict.fromkeys(name for ratios in series.values() for name in ratios))
    for side, (label, ratios) in zip((-0.21, 0.21), series.items(), strict=True):
        if ratios:
            places, values = [names.index(name) + side for name in ratios], list(ratios.values())
            label += f" (geometric mean {statistics.geometric_mean(values):.1f})"
            bars = axes.bar(places, [value - 1 for value in values], 0.42, bottom=1, label=label)
            axes.bar_label(bars, [f"{value:.1f}" for value in values], fontsize=8)
            axes.legend(loc="upper left", fontsize=8, frameon=False, ncols=2)
    axes.set_yscale("log", base=2)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.margins(y=0.3)
    axes.set_ylabel(unit)
    axes.set_xticks(range(len(names)), names, fontsize=8)
    axes.spines[["top", "right"]].set_visible(False)


def cell(result: dict[str, Any], name: str) -> str:
    if name not in result["seconds"]:
        return "n/a"
    time, size = number(result["seconds"][name] * 1e3), result["bytes"][name] / 2**20
    return time if math.isnan(size) else f"{time} ({size:.0f})"


def _mean_and_least(ratios: Iterable[float]) -> str:
    ratios = list(ratios)
    if not ratios:
        return "n/a"
    losses = f"{sum(ratio < 1 for ratio in ratios)} of {len(ratios)}"
    return f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f}; {losses})"


def number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return "n/a"
    return f"{value:.{max(2 - math.floor(math.log10(value * 1.0005)), 0)}f}"
