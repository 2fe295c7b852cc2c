"""Fails unless each benchmark workload does all its work on floats on the GPU, and waits for it only for results.

Usage: check_placement.py SLUICE BENCH_FOLDER
"""

import importlib
import json
import subprocess
import sys
import tempfile
from pathlib import Path


def problems_of(sluice: str, graph: Path, trains: bool) -> list[str]:
    command = [
        sluice,
        "inspect",
        str(graph),
        "--device",
        "gpu",
        "--json",
        "--fetch",
        "result,train" if trains else "result",
    ]
    report = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    parts = report["parts"]
    if not parts or not parts.get("GPU:0", {}).get("float_ops"):
        return ["nothing is on the GPU"]
    fetched = [copy for copy in report["copies"] if copy["to"] == "host" and copy["dtype"] != "bool"]
    problems = [f"{op} is on the CPU" for op in parts["CPU:0"]["float_ops"]]
    return problems + ([f"{copy['name']} is copied to the host" for copy in fetched] if len(fetched) > 1 else [])


def main(sluice: str, bench: str) -> int:
    sys.path.insert(0, bench)
    workloads = importlib.import_module("workloads")
    failures = 0
    with tempfile.TemporaryDirectory() as cache:
        for folder in workloads.unpack(Path(bench) / "workloads.tar.xz", Path(cache)):
            problems = problems_of(sluice, workloads.complete_graph(folder), not workloads.describe(folder)["frozen"])
            print(f"{folder.name}: {'; '.join(problems) or 'on the GPU'}", flush=True)
            failures += bool(problems)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
