"""Turns benchmark results into the tables of the manual. python -m benchmarks.tables draws its charts."""

import json
from collections.abc import Iterable, Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

RESULTS = Path(__file__).parent / "results"


def markdown(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = ["| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in (head, *rows)]
    return "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:], ""])


def _results(name: str) -> dict[str, Any]:
    return json.loads((RESULTS / f"{name}.json").read_text())


def _fastest(row: dict[str, Any]) -> tuple[str, float]:
    return min(row["peers"].items(), key=lambda peer: peer[1])


def peers() -> str:
    found, rows = _results("kernels"), []
    for name, row in (found["peers"] | found["others"]).items():
        peer, time = _fastest(row) if row["peers"] else ("", 0)
        floor = 1e3 * max(row["bytes"] / found["copy_rate"], row["multiply_adds"] / found["multiply_add_rate"])
        rows.append(
            [
                name,
                f"{row['ms']:.3f}",
                peer and f"{peer} {time:.3g}",
                peer and f"{time / row['ms']:.2f}x",
                f"{floor:.2f}",
                f"{floor / row['ms']:.0%}",
            ]
        )
    rates = (
        f"Copy rate {found['copy_rate'] / 1e12:.2f} TB/s; "
        f"float32 rate {found['multiply_add_rate'] / 1e12:.1f} T multiply-adds/s."
    )
    return f"{found['machine']}. {rates}\n\n" + markdown(
        ["Work", "ms", "Fastest peer, ms", "Speed-up", "Floor, ms", "Floor / time"], rows
    )


def shapes() -> str:
    found = _results("kernels")["shapes"]
    base = next(iter(found.values()))

    def cell(size: str, row: dict[str, Any]) -> str:
        return f"{row['ms']:.3f} ({row['ms'] / row['values'] / (base[size]['ms'] / base[size]['values']):.2f}x)"

    return markdown(["Input", *base], [[name, *(cell(*item) for item in row.items())] for name, row in found.items()])


def _sweep_row(name: str, row: dict[str, Any], copy_rate: float) -> list[str]:
    cells = [name, f"{row['ms']:.3g}", f"{1e3 * row['bytes'] / copy_rate:.2g}"]
    if not row["peers"]:
        return [*cells, "", ""]
    peer, time = _fastest(row)
    return [*cells, f"{peer} {time:.3g}", f"{time / row['ms']:.2f}x"]


_SWEEP_HEAD = ("Work", "ms", "Moving its bytes, ms", "Fastest peer, ms", "Speed-up")


def wide_work() -> str:
    found = _results("sweep")
    rows = found["named"]
    return f"{found['machine']}.\n\n" + markdown(
        _SWEEP_HEAD, [_sweep_row(*each, found["copy_rate"]) for each in rows.items()]
    )


def filters() -> str:
    found = _results("filters")
    rows = [_sweep_row(*each, found["copy_rate"]) for each in found["named"].items()]
    times: dict[str, list[str]] = {}
    for name, row in found["swept"].items():
        chain, _, kind = name.rpartition(", ")
        times.setdefault(chain, []).append(f"{row['ms']:.2g} ({kind})")
    others = markdown(["Work", "ms"], [[chain, ", ".join(each)] for chain, each in times.items()])
    return f"{found['machine']}.\n\n{markdown(_SWEEP_HEAD, rows)}\n{others}"


def _seeded(is_layer: bool) -> dict[str, dict[str, Any]]:
    """From the least speed-up to the greatest."""
    rows = [each for each in _results("sweep")["seeded"].items() if each[1]["is_layer"] == is_layer]
    return dict(sorted(rows, key=lambda each: _fastest(each[1])[1] / each[1]["ms"]))


def worst() -> str:
    found, filters, layers = _results("sweep"), _seeded(False), _seeded(True)

    def behind(rows: dict[str, dict[str, Any]], factor: float) -> str:
        return f"{sum(row['ms'] > factor * _fastest(row)[1] for row in rows.values())} of {len(rows)}"

    steps = (pair for ladder in found["ladders"].values() for pair in pairwise(ladder.values()))
    rows = [*islice(filters.items(), 4), *islice(layers.items(), 4)]
    return (
        f"{behind(filters, 1)} filters are slower than their fastest peer, and {behind(layers, 2)} layers take "
        f"over twice its time. No kernel takes over {max(a / b for a, b in steps):.2f}x the next larger one's. "
        "The worst of each:\n\n" + markdown(_SWEEP_HEAD, [_sweep_row(*each, found["copy_rate"]) for each in rows])
    )


def waiting() -> str:
    found = _results("kernels")
    rows = [
        [f"Repeated 390x390 Sobel, as a {name}", f"{time:.0f} microseconds"]
        for name, time in found["call_microseconds"].items()
    ]
    rows += [
        [f"First use of `{chain}`, empty cache", f"{time:.2f} s"] for chain, time in found["first_use_seconds"].items()
    ]
    return markdown(["Call", "Time"], rows)


def cpu() -> str:
    """Two columns for each number of cores that has results."""
    counts = sorted(int(path.stem.removeprefix("cpu-")) for path in RESULTS.glob("cpu-*.json"))
    runs = [_results(f"cpu-{count}") for count in counts]

    def machine(run: dict[str, Any]) -> str:
        scaling = run["one_core_15x15_ms"] / run["rows"]["conv 15x15"]["ms"]
        return f"{run['machine']}, where 15x15 runs {scaling:.1f}x as fast as on one core."

    rows = []
    for name, first in runs[0]["rows"].items():
        rows.append([name + f" (beside {first['peer']})" * (first["peer"] != "OpenCV")])
        for row in (run["rows"][name] for run in runs):
            rows[-1] += f"{row['ms']:.3g}", f"{row['peer_ms'] / row['ms']:.2f}x"
    head = [cell for count in counts for cell in (f"{count} cores, ms", "Speed-up")]
    return " ".join(map(machine, runs)) + "\n\n" + markdown(["Work", *head], rows)


def _heavy(device: str) -> str:
    found, rows = _results(f"heavy-{device}"), []
    for name, row in found["rows"].items():
        against = "; ".join(f"{peer} {time:.4g} ({time / row['ms']:.2f}x)" for peer, time in row["peers"].items())
        rows.append([name, f"{row['ms']:.4g}", against])
    return f"{found['machine']}.\n\n" + markdown(["Work", "ms", "Others, ms (their time over ours)"], rows)


def heavy_cpu() -> str:
    return _heavy("cpu")


def heavy_gpu() -> str:
    return _heavy("gpu")


def memory() -> str:
    found = _results("memory")
    rows = [
        [
            name + f" (most: `{row['stage']}`)" * name.startswith("every"),
            f"{row['mb']:.0f}",
            str(row.get("seconds", "")),
        ]
        for name, row in found["rows"].items()
    ]
    return markdown([f"Job, with --jobs {found['jobs']}", "MB", "s, on 2 cores"], rows)


def _jobs(which: str) -> str:
    found, rows = _results(f"jobs-{which}"), []
    for name, row in found["rows"].items():
        ours, *others = row.items()
        against = "; ".join(f"{other} {each['s']:.3g} ({each['s'] / ours[1]['s']:.2f}x)" for other, each in others)
        rows.append([name, f"{ours[1]['s']:.3g}", f"{ours[1]['mb']:.0f}", against])
    return f"{found['machine']}.\n\n" + markdown(["Job", "imgpipe, s", "MB", "Others, s (their time over ours)"], rows)


def cpu_jobs() -> str:
    return _jobs("cpu")


def gpu_jobs() -> str:
    return _jobs("gpu")


def script_jobs() -> str:
    return _jobs("scripts")


# The results, and the start of a row's name.
_HEADLINES = [
    ("scripts", "deskew"),
    ("scripts", "sigma-clipped"),
    ("scripts", "measure the 3-D objects"),
    ("scripts", "count nuclei on a slide"),
    ("scripts", "Sobel on 256"),
    ("cpu", "16384x16384 raw Sobel, on disk"),
    ("cpu", "a watermark"),
    ("cpu", "2,000 JPEGs"),
]
_MACHINES = {"scripts": "H200, 16 cores", "cpu": "2 cores"}


def headline() -> str:
    """Gives a few whole jobs, each beside its quickest peer."""
    rows = []
    for which, start in _HEADLINES:
        name, row = next(each for each in _results(f"jobs-{which}")["rows"].items() if each[0].startswith(start))
        ours, (theirs, peer) = row["imgpipe"]["s"], min((each["s"], peer) for peer, each in list(row.items())[1:])
        rows.append([name, _MACHINES[which], f"{ours:.2f} s", f"{peer} {theirs:.2f} s", f"{theirs / ours:.2f}x"])
    return markdown(["Job", "Machine", "imgpipe", "Beside it", "Speed-up"], rows)


def draw_peers(path: Path) -> None:
    from matplotlib.figure import Figure

    found = _results("kernels")
    figure = Figure((8, 5.2), layout="constrained")
    bars = figure.subplots()
    ratios = {name: _fastest(row)[1] / row["ms"] for name, row in reversed(found["peers"].items())}
    bars.bar_label(bars.barh(list(ratios), list(ratios.values()), color="#2166ac"), fmt="%.1fx", padding=3)
    bars.axvline(1, color="grey")
    bars.set(title="Speed-up over the fastest peer", xlim=(0, 1.12 * max(ratios.values())))
    figure.savefig(path, dpi=90)


def draw_sweep(path: Path) -> None:
    from matplotlib.figure import Figure

    found = _results("sweep")
    figure = Figure((15, 4.8), layout="constrained")
    cases, ladders, ranks = figure.subplots(1, 3)
    for label, rows in (("filters", _seeded(False).values()), ("layers", _seeded(True).values())):
        over_floor = [row["ms"] * found["copy_rate"] / row["bytes"] / 1e3 for row in rows]
        cases.loglog(over_floor, [row["ms"] / _fastest(row)[1] for row in rows], "o", markersize=4, label=label)
    cases.axhline(1, color="grey")
    cases.set(
        title="Seeded cases", xlabel="our time over that of moving the bytes", ylabel="our time over the best peer's"
    )
    for label, ladder in found["ladders"].items():
        ladders.semilogx(list(map(int, ladder)), list(ladder.values()), "o-", markersize=3, label=label)
    ladders.set(title="8192x8192", xlabel="side of the kernel", ylabel="ms", ylim=0)
    for label, ladder in _results("filters")["ladders"].items():
        ranks.loglog(list(map(int, ladder)), list(ladder.values()), "o-", markersize=3, label=label)
    ranks.set(title="8192x8192", xlabel="side of the window", ylabel="ms")
    for chart in (cases, ladders, ranks):
        chart.legend()
    figure.savefig(path, dpi=90)


if __name__ == "__main__":
    draw_peers(RESULTS.parent.parent / "docs" / "kernels.png")
    draw_sweep(RESULTS.parent.parent / "docs" / "sweep.png")
