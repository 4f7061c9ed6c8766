"""What was measured, as a Markdown table and as JSON."""

import dataclasses
import math
import os
import platform
import re
import statistics
import subprocess
from collections.abc import Sequence
from pathlib import Path

import grpc

# With fewer samples than this, a p99 would be just the largest.
ENOUGH_FOR_P99 = 100


@dataclasses.dataclass
class Row:
    work: str
    # Empty if it could not be measured here. The note then says why.
    samples: Sequence[float] = ()
    unit: str = "s"
    against: str = ""
    floor: Sequence[float] = ()
    # The targets: the most that the two ratios, and the median itself, may be.
    ratio_limit: float | None = None
    p99_ratio_limit: float | None = None
    limit: float | None = None
    simulated: bool = False
    note: str = ""

    def figures(self):
        found = {"median": median(self.samples), "p99": p99(self.samples)}
        found |= {"floor_median": median(self.floor), "floor_p99": p99(self.floor)}
        found["ratio"] = _ratio(found["median"], found["floor_median"])
        found["p99_ratio"] = _ratio(found["p99"], found["floor_p99"])
        pairs = (("ratio", self.ratio_limit), ("p99_ratio", self.p99_ratio_limit), ("median", self.limit))
        checks = [found[name] <= limit for name, limit in pairs if limit is not None and found[name] is not None]
        return found | {"met": all(checks) if checks else None}


def median(samples):
    return statistics.median(samples) if samples else None


def p99(samples):
    return sorted(samples)[math.ceil(0.99 * len(samples)) - 1] if len(samples) >= ENOUGH_FOR_P99 else None


def spelled(value, unit):
    if value is None:
        return ""
    if unit == "s" and value < 1:
        value, unit = value * 1000, "ms"
    number = f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
    return number + (unit if unit in ("x", "%") else f" {unit}")


def machine(directory):
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "processor": processor[1] if processor else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "memory_gib": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30),
        "file_system": _output("df", "--output=fstype", directory).split()[-1],
        "linux": platform.release(),
        "python": platform.python_version(),
        "grpcio": grpc.__version__,
        "etcd": _output("etcd", "--version").split()[2],
        "load_before": round(os.getloadavg()[0], 2),
    }


def document(machine, scale, rows, curves):
    described = [
        dataclasses.asdict(row) | {"samples": len(row.samples), "floor": len(row.floor)} | row.figures() for row in rows
    ]
    return {"machine": machine, "scale": scale, "rows": described, "curves": curves}


def table(machine, rows):
    lines = [("Work", "Median", "p99", "Compared with", "Ratio", "Target", "Met"), *map(_cells, rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(
        [
            *("| " + " | ".join(map(str.ljust, line, widths)) + " |" for line in lines),
            "",
            *(f"- {row.work}: {row.note}" for row in rows if row.note),
            "- " + ", ".join(f"{name} {value}" for name, value in machine.items()),
        ]
    )


def _cells(row):
    figures = row.figures()
    ratios = (spelled(figures["ratio"], "x"), row.p99_ratio_limit and _at_p99(figures["p99_ratio"]))
    targets = (spelled(row.ratio_limit, "x"), _at_p99(row.p99_ratio_limit), spelled(row.limit, row.unit))
    return (
        row.work + " (simulated)" * row.simulated,
        spelled(figures["median"], row.unit) or "not measured",
        spelled(figures["p99"], row.unit),
        row.against and f"{row.against}: {spelled(figures['floor_median'], row.unit)}",
        ", ".join(filter(None, ratios)),
        ", ".join(filter(None, targets)),
        {True: "yes", False: "**no**", None: ""}[figures["met"]],
    )


def _at_p99(ratio):
    return f"p99 {spelled(ratio, 'x')}" if ratio else ""


def _ratio(value, floor):
    return value / floor if value is not None and floor else None


def _output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout
