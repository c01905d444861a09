"""`python -m benchmarks [TOPIC...]` runs each benchmark in a process of its own, the cycle's first."""

import os
import platform
import subprocess
import sys
from pathlib import Path

from benchmarks import PEERS

FIRST = ["cycle", "tags", "lateness", "fast_pan"]


def topics():
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    runnable = [file.stem for file in files if '__name__ == "__main__"' in file.read_text()]
    return list(dict.fromkeys([*FIRST, *runnable]))


def passes(topic):
    """A topic may have peers that no other must see."""
    environment = os.environ | {"PYTHONPATH": str(PEERS / topic)}
    return subprocess.run([sys.executable, "-m", f"benchmarks.{topic}"], env=environment).returncode == 0


def main():
    print(f"# {os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}", flush=True)
    failed = [topic for topic in sys.argv[1:] or topics() if not passes(topic)]
    sys.exit(f"failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
