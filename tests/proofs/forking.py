"""Real `edgectl` processes without the seconds of imports: each is forked from one that has done them."""

import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path

from tests.proofs.live import PATIENCE_S, Service


class Forked:
    """As much of a Popen as a Service uses."""

    def __init__(self, answers):
        self.answers = answers
        self.pid, self.returncode = int(answers.readline()), None

    def poll(self, within_s=0.0):
        if self.returncode is None and select.select([self.answers], [], [], within_s)[0]:
            self.returncode = int(self.answers.readline())
        return self.returncode

    def wait(self, within_s=PATIENCE_S):
        assert self.poll(within_s) is not None, "it did not end"
        return self.returncode

    def terminate(self):
        os.kill(self.pid, signal.SIGTERM)

    def kill(self):
        if self.poll() is None:
            os.kill(self.pid, signal.SIGKILL)


class ForkingService(Service):
    """It runs one command at a time."""

    def __init__(self, folder):
        super().__init__(folder)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.parent = subprocess.Popen(
            [sys.executable, "-m", __name__], cwd=Path(__file__).parents[2], **pipes
        )

    def spawn(self, arguments, environment):
        order = [list(map(str, arguments)), environment, str(self.log_path)]
        self.parent.stdin.write(json.dumps(order).encode() + b"\n")
        return Forked(self.parent.stdout)

    def run(self, *arguments):
        status = self.spawn(arguments, self.environment).wait()
        return subprocess.CompletedProcess(arguments, status, stderr=self.log_path.read_text())

    def close(self):
        super().close()
        self.parent.communicate()


def serve():
    import edgectl.blocks.pid
    import edgectl.blocks.sequence
    import edgectl.runtime.daemon  # noqa: F401
    from edgectl.cli.main import main
    from edgectl.config.load import parse_config
    from edgectl.config.source import ConfigSource
    from firmware_io.scanner import Scanner
    from tests.journal.recording import TANK

    # This loads the kernels, and connects to nothing.
    config = parse_config(ConfigSource(TANK))
    Scanner(config.devices, config.inputs, config.outputs, 1.0).close()
    for line in sys.stdin:
        arguments, environment, log_path = json.loads(line)
        if not (child := os.fork()):
            log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            os.dup2(log, 1)
            os.dup2(log, 2)
            os.environ.update(environment)
            main(arguments)
        print(child, flush=True)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    serve()
