"""`python -m benchmarks [TOPIC...]` runs each benchmark in a process of its own, the cycle's first."""

import os
import platform
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import PEERS

FIRST = ["cycle", "tags", "lateness", "fast_pan"]
# These compare CPU time, in which idle BLAS threads would count as work.
ON_ONE_THREAD = ["structure", "training_peers"]


def topics():
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    runnable = [file.stem for file in files if '__name__ == "__main__"' in file.read_text()]
    return list(dict.fromkeys([*FIRST, *runnable]))


def passes(topic):
    """A topic may have peers that no other must see."""
    environment = os.environ | {"PYTHONPATH": str(PEERS / topic)}
    if topic in ON_ONE_THREAD:
        environment |= {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    began_s = time.monotonic()
    status = subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"], env=environment).returncode
    print(f"\n({topic} took {time.monotonic() - began_s:.0f} s)", flush=True)
    return status == 0


def main():
    print(f"# {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
    if unknown := set(sys.argv[1:]) - set(topics()):
        sys.exit(f"there is no topic {', '.join(unknown)}; choose from {', '.join(topics())}")
    failed = [topic for topic in sys.argv[1:] or topics() if not passes(topic)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
