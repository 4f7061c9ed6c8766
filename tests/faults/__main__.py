"""Runs in a network namespace of its own, stops by itself, and prints its counts as JSON."""

import argparse
import json
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

_INSIDE = "CHARMWIRE_FAULT_RUN"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--seconds", type=float, default=600, help="how long to go on starting faults")
    parser.add_argument("--seed", type=int, default=1, help="chooses the faults and the commands")
    arguments = parser.parse_args()
    if os.geteuid():
        sys.exit("the fault run needs root, to make network namespaces")
    if missing := [name for name in ("etcd", "ip", "nft", "curl", "unshare", "nsenter") if not shutil.which(name)]:
        sys.exit(f"the fault run needs {', '.join(missing)}; scripts/test installs them")
    if not os.environ.pop(_INSIDE, None):
        os.environ |= {_INSIDE: "1", "GRPC_ENABLE_FORK_SUPPORT": "0", "GRPC_VERBOSITY": "NONE"}
        os.execvp("unshare", ["unshare", "--net", sys.executable, "-m", "tests.faults", *sys.argv[1:]])

    from tests.faults.cluster import Cluster
    from tests.faults.run import run

    for number in (signal.SIGTERM, signal.SIGALRM):
        signal.signal(number, signal.default_int_handler)
    signal.alarm(int(arguments.seconds) + 300)
    path = Path(tempfile.mkdtemp(prefix="faults-"))
    print(f"logs are in {path}, which stays if the run fails", file=sys.stderr)
    with Cluster(path) as cluster:
        cluster.start()
        report = run(cluster, arguments.seed, arguments.seconds, lambda line: print(line, file=sys.stderr))
        print(json.dumps(report, indent=2), flush=True)
        cluster.replace_last_host()
        cluster.destroy()
    shutil.rmtree(path)


if __name__ == "__main__":
    main()
