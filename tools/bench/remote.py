"""What a remote device costs, on loopback and between two network namespaces with a delay."""

import os
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper, parser

from command import execute

from .report import Row, figure, table
from .run import Bench
from .workers import Command
from .workloads import Workload

# Each way, in seconds.
DELAY = 0.01
BULK_FLOATS = 64_000_000
CLIENTS, RUNS = 16, 10_000
# An address that is reserved for benchmarks, and that exists only inside the namespaces.
FAR_HOST = "198.18.0.2"

MODELS = {
    "counted": "(float[32] x) => (int64[1, ?] y) { y = NonZero(x) }",
    "heavy weights": "(int64[1] at) => (float[1] y) { y = Gather(table, at) }",
    "heavy input": f"(float[{BULK_FLOATS}] x, int64[1] at) => (float[1] y) {{ y = Gather(x, at) }}",
}


@dataclass
class Link:
    """The way from a client to a running server."""

    bench: Bench
    server: subprocess.Popen[str]
    address: str
    # What a client's command is run under.
    prefix: Command

    def device(self) -> str:
        return f"remote://{self.address}/cpu"

    def report(self, artifact: Path, seconds: float, device: str | None = None) -> Any:
        where = ["--device", device or self.device(), "--keys", self.bench.scratch / "keys"]
        options = ["--threads", 1, "--seconds", seconds * self.bench.scale, *where]
        return self.bench.precast.under(*self.prefix).json("bench", artifact, *options)

    def resident_kb(self) -> int:
        """That of the server and of any workers that it has."""
        pid = self.server.pid
        return sum(map(int, execute("ps", "-o", "rss=", "--pid", pid, "--ppid", pid).stdout.split()))


def artifact(bench: Bench, name: str) -> Path:
    model = parser.parse_model(f'<ir_version: 9, opset_import: ["" : 18]> model {MODELS[name]}')
    if name == "heavy weights":
        weights = np.random.default_rng(0).random(BULK_FLOATS, np.float32)
        model.graph.initializer.append(numpy_helper.from_array(weights, "table"))
    path = bench.scratch / f"{name}.precast"
    onnx.save(model, path.with_suffix(".onnx"))
    bench.precast("compile", path.with_suffix(".onnx"), "-o", path)
    return path


def listening(stack: ExitStack, command: Command, cache: Path) -> tuple[subprocess.Popen[str], str]:
    """Starts a program that first says where it listens."""
    words, environment = [*map(str, command)], os.environ | {"PRECAST_CACHE": str(cache)}
    process = subprocess.Popen(
        words, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    stack.enter_context(process)
    stack.callback(process.terminate)
    assert process.stdout
    return process, process.stdout.readline().split()[-1]


def serve(bench: Bench, host: str) -> Command:
    return [bench.programs / "precast", "serve", "--keys", bench.scratch / "keys", "--listen", f"{host}:0"]


@contextmanager
def loopback(bench: Bench) -> Iterator[Link]:
    with ExitStack() as stack:
        yield Link(bench, *listening(stack, serve(bench, "127.0.0.1"), bench.scratch / "server"), [])


@contextmanager
def namespaces(bench: Bench) -> Iterator[Link]:
    """Two of them, joined by a pair of virtual interfaces. The relay is beside the server."""
    near, far = (f"precast-{end}-{os.getpid()}" for end in ("near", "far"))
    with ExitStack() as stack:
        for name in (near, far):
            execute("ip", "netns", "add", name)
            stack.callback(execute, "ip", "netns", "delete", name)
        for line in (
            f"-n {near} link add name wire type veth peer name wire netns {far}",
            f"-n {near} address add 198.18.0.1/24 dev wire",
            f"-n {far} address add {FAR_HOST}/24 dev wire",
            f"-n {near} link set dev wire up",
            f"-n {far} link set dev wire up",
            f"-n {far} link set dev lo up",
        ):
            execute("ip", *line.split())
        here, there = (["ip", "netns", "exec", name] for name in (near, far))
        server, address = listening(stack, [*there, *serve(bench, FAR_HOST)], bench.scratch / "server")
        relay = [*there, sys.executable, Path(__file__).with_name("delay.py"), FAR_HOST, address, DELAY]
        yield Link(bench, server, listening(stack, relay, bench.scratch)[1], here)


def crowd(link: Link, small: Path) -> dict[str, str]:
    def run(runs: int) -> int:
        client = [*link.prefix, link.bench.programs / "remote-client", small, link.device()]
        commands = ([*client, link.bench.scratch / "keys", n * runs, runs] for n in range(CLIENTS))
        clients = [subprocess.Popen([*map(str, command)], stdout=subprocess.PIPE) for command in commands]
        right = sum(int(client.communicate()[0] or 0) for client in clients)
        # Workers take a moment to end.
        time.sleep(1)
        return right

    run(1)
    before, right = link.resident_kb(), run(RUNS // CLIENTS)
    return {
        f"{CLIENTS} clients, {RUNS:,} runs: right results": f"{right:,}",
        "the server's memory before and after those, kB": f"{before:,} and {link.resident_kb():,}",
    }


def measure(link: Link, artifacts: dict[str, Path]) -> dict[str, str]:
    small, counted = link.report(artifacts["small"], 2), link.report(artifacts["counted"], 0.3)
    local = link.report(artifacts["small"], 0.5, "cpu")
    # The disk may still be busy with the artifacts, or with the load before.
    os.sync()
    heavy, cold = link.report(artifacts["heavy input"], 3), []
    for _ in range(3):
        shutil.rmtree(link.bench.scratch / "server", ignore_errors=True)
        os.sync()
        cold.append(link.report(artifacts["heavy weights"], 0))
    warm = link.report(artifacts["heavy weights"], 0)
    rate = statistics.median(load["uploaded_bytes"] / load["load_ms"] / 1e3 for load in cold)
    return {
        "round trips for a warm run": str(small["round_trips"]),
        "with one computed size": str(counted["round_trips"]),
        "added time for a run of `small`, ms": figure(
            small["median_ms"] + small["network_ms"] - local["median_ms"]
        ),
        "added time with one computed size, ms": figure(counted["network_ms"]),
        "upload of a 256 MB input, MB/s": figure(
            heavy["sent_bytes"] / (heavy["median_ms"] + heavy["network_ms"]) / 1e3
        ),
        "first load of 256 MB of weights, all told, MB/s": figure(rate),
        "second load, bytes sent": f"{warm['uploaded_bytes']:,}",
        **crowd(link, artifacts["small"]),
    }


def remote(bench: Bench) -> str:
    """A remote device"""
    if not bench.wants("small"):
        return ""
    bench.precast("keys", bench.scratch / "keys")
    artifacts = {name: artifact(bench, name) for name in MODELS}
    artifacts["small"], _ = bench.artifact(Workload("small"))
    links = {"loopback": loopback}
    if os.geteuid() == 0 and shutil.which("ip"):
        links[f"two namespaces, {2e3 * DELAY:.0f} ms round trip"] = namespaces
    else:
        print("network namespaces need root and `ip`, so only loopback is measured", file=sys.stderr)
    rows: dict[str, Row] = {}
    for name, connect in links.items():
        with connect(bench) as link:
            for what, value in measure(link, artifacts).items():
                rows.setdefault(what, {"": what})[name] = value
    return table(list(rows.values()))
