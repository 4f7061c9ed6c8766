import argparse
import json
import os
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

from tests.benchmarks import dashboard, growth, hooks, plot, results, scale, starts
from tests.benchmarks.bench import BenchmarkRun

GROUPS = {
    "bootstrap": starts.bootstrap,
    "story": starts.story,
    "wake": hooks.wake,
    "across": hooks.across,
    "ready": hooks.ready,
    "tool": hooks.tool,
    "ops": hooks.ops_charm,
    "warm": hooks.warm_starts,
    "status": hooks.status,
    "container": starts.container,
    "confinement": starts.confinement,
    "ansible": starts.against_ansible,
    "fan-out": scale.fan_out,
    "peers": scale.peers,
    "fleet": growth.fleet,
    "cycles": growth.cycles,
    "dashboard": dashboard.dashboard,
}


def parse():
    listing = "\n".join(f"  {name:11} {group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Measure charmwire on real etcd, beside each floor or peer. It needs Linux and quiet cores.",
        epilog=f"groups:\n{listing}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="by default, all of them")
    parser.add_argument("--scale", type=float, default=1.0, help="multiply every size and count by this")
    parser.add_argument("--format", choices=("table", "json"), default="table")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the JSON there, after each group")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw fan-out's time against units, as SVG")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]!r}; choose from {', '.join(GROUPS)}")
    if not 0 < arguments.scale <= 1:
        parser.error("--scale must be above 0 and at most 1")
    if arguments.plot and arguments.groups and "fan-out" not in arguments.groups:
        parser.error("--plot draws the group fan-out; add it")
    return arguments


def main():
    arguments, rows, failed = parse(), [], []
    # A run in the background ignores it, and so would the dashboard, which is ended with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith(("JUJU_", "CHARMWIRE_MODEL"))]:
        del os.environ[name]
    # /tmp may be in memory, where an fsync costs nothing.
    with tempfile.TemporaryDirectory(prefix="charmwire-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")) as directory:
        os.environ["CHARMWIRE_CACHE"] = f"{directory}/cache"
        machine = results.machine(directory)
        with BenchmarkRun(Path(directory), arguments.scale) as bench:
            for name in arguments.groups or GROUPS:
                began = time.monotonic()
                try:
                    for row in GROUPS[name](bench):
                        rows.append(row)
                except Exception:  # The other groups are still worth their minutes.
                    traceback.print_exc()
                    failed.append(name)
                print(f"{name}: {time.monotonic() - began:.0f} s", file=sys.stderr)
                document = json.dumps(results.document(machine, arguments.scale, rows, bench.curves), indent=2)
                if arguments.json:
                    arguments.json.write_text(document + "\n")
    if arguments.plot and bench.curves:
        arguments.plot.write_text(plot.svg(bench.curves))
    print(document if arguments.format == "json" else results.table(machine, rows))
    return f"These groups failed: {', '.join(failed)}" if failed else 0


sys.exit(main())
