"""Starts processes against the scripted server, measures them, and prints the results as Markdown."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

from vlm_orchestrator.serving.environments import environment

HERE = Path(__file__).resolve().parent
OURS = Path(sys.executable).with_name("orchestrator")
PEERS = {
    "bare": ["aiohttp==3.14.5", "httpx2==2.18.4", "uvloop==0.24.0"],
    "evalscope": ["evalscope==1.16.0", "openai==3.77.0"],
    "inspect-ai": ["inspect-ai==0.3.299", "openai==3.77.0"],
    "upstream": ["torch==2.13.0", "sentence-transformers==6.3.0", "opencv-python-headless==5.1.0.95", "pillow==13.0.0"],
}
SLOW_S = 60  # A contender that takes longer is run once.


class Bench:
    def __init__(self, options):
        self.options, self.work, self.targets = options, options.work, []
        # A child's peak memory is never less than its parent's size, so children come from a process that stays small.
        self._launcher = ProcessPoolExecutor(1)
        self._launcher.submit(int).result()

    @contextmanager
    def serving(self):
        with subprocess.Popen([sys.executable, HERE / "server.py"], stdout=subprocess.PIPE) as server:
            try:
                self.port = int(server.stdout.readline())
                self.url = f"http://127.0.0.1:{self.port}/v1"
                yield
            finally:
                server.terminate()

    def begin(self, case):
        """A case's files, and `commands.txt` with all that it ran, stay until the case is next run."""
        self.scratch = self.work / "cases" / case
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(parents=True)

    def scaled(self, count, least=1):
        return max(least, round(count * self.options.scale))

    def checkout(self, name):
        return getattr(self.options, name) or sys.exit(f"This case needs the authors' repository. Give --{name} DIR.")

    def folder(self):
        return Path(tempfile.mkdtemp(prefix="run-", dir=self.scratch))

    def python(self, peer):
        return environment(peer, PEERS[peer])

    def run(self, *command, cwd=None, calls=0, images=None, **script):
        """Measures a whole process, by default in a new folder. It must succeed and make `calls` calls, unless None."""
        command, cwd = list(map(str, command)), cwd or self.folder()
        with (self.scratch / "commands.txt").open("a") as log:
            print(f"cd {shlex.quote(str(cwd))} && {shlex.join(command)}", file=log)
        env = os.environ | {"OPENAI_BASE_URL": self.url}
        self._ask("POST", "/reset", json.dumps(script))
        os.sync()  # Or this run would wait for the files of the one before.
        result = self._launcher.submit(_measure, command, cwd, env).result()
        seen = self._ask("GET", "/counters")
        if result.status or calls not in (None, seen["calls"]) or images not in (None, seen["images"]):
            said = (cwd / "stderr.txt").read_text()[-2000:]
            sys.exit(
                f"{shlex.join(command)}\nexited with {result.status} after {seen}; {calls} calls were due.\n{said}"
            )
        result.first = seen["first_at"] and seen["first_at"] - result.started
        result.calls, result.in_flight, result.cwd = seen["calls"], seen.get("in_flight"), cwd
        result.stdout = (cwd / "stdout.txt").read_text()
        return result

    def ours(self, *arguments, **how):
        return self.run(OURS, *arguments, **how)

    def sql(self, query, cwd):
        return json.loads(self.ours("sql", query, "--format", "json", cwd=cwd).stdout)

    def best(self, contenders):
        """The quickest of each contender's runs, which take turns. Each is a function that returns a result."""
        best = {}
        for _ in range(self.options.rounds):
            for name, contender in contenders.items():
                if name not in best or best[name].wall < SLOW_S:
                    print(f"{self.scratch.name}: {name}", file=sys.stderr)
                    result = contender()
                    best[name] = min(best.get(name, result), result, key=lambda result: result.wall)
        return best

    def compare(self, title, contenders):
        best = self.best(contenders)
        rows = [
            [name, r.calls or None, r.wall, r.cpu, round(r.peak_mb), r.first, r.wall / next(iter(best.values())).wall]
            for name, r in best.items()
        ]
        table(title, ["", "Calls", "Time, s", "CPU, s", "Peak, MB", "First request, s", "Time over first row's"], rows)
        return best.values()

    def target(self, what, value, unit, *, least=None, most=None):
        met = value >= least if most is None else value <= most
        goal = f"at least {least}" if most is None else f"at most {most}"
        self.targets.append([what, f"{round(value, 2):g}{unit}", goal + unit, "met" if met else "**missed**"])

    def _ask(self, method, path, body=None):
        connection = HTTPConnection("127.0.0.1", self.port)
        connection.request(method, path, body)
        with connection.sock:
            return json.load(connection.getresponse())


def _measure(command, cwd, env):
    os.sync()  # Or its first fsync would wait for what others wrote.
    with (cwd / "stdout.txt").open("w") as out, (cwd / "stderr.txt").open("w") as err:
        started, clock = time.time(), time.perf_counter()
        process = subprocess.Popen(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=out, stderr=err)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    return SimpleNamespace(
        status=process.returncode,
        started=started,
        wall=time.perf_counter() - clock,
        cpu=usage.ru_utime + usage.ru_stime,
        peak_mb=usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024),
    )


def table(title, columns, rows):
    def cell(value):
        form = {float: ",.2f", int: ","}.get(type(value), "")
        return "" if value is None else format(value, form)

    lines = [columns, ["---"] * len(columns), *([cell(value) for value in row] for row in rows)]
    print(f"### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
