"""Counts what a warm step of each benchmark workload asks of the simulated GPU, and fails if it is too much.

Usage: check_gpu_steps.py LIBRARY MODULE BENCH_FOLDER [WORKLOAD ...]

With SLUICE_SIMULATED_CUDNN set to the real cuDNN, that library plans every convolution, for an H100.
"""

import ctypes
import importlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MOST_LAUNCHES = {
    "resnet50": 70,
    "mobilenet_v2": 110,
    "bert": 60,
    "train_resnet20": 200,
    "train_seq2seq_accumulate_n": 9000,
}
ON_THE_CPU = {"tiny_mlp", "scalar_loop"}
COMMANDS_IN_A_GRAPH = 2048
WARMING_STEPS = 3
COLUMNS = ("launches", "submissions", "waits", "downloads")


class Controls(ctypes.Structure):
    """That of tests/simulated_gpu/controls.h."""

    _fields_ = (
        ("cards", ctypes.c_int),
        ("bytes", ctypes.c_size_t * 5),
        ("fault", ctypes.c_uint8),
        *((name, ctypes.c_int64) for name in ("failing_allocation", "surveys", "allocations", "launches", "uploads")),
        *((name, ctypes.c_int64) for name in ("downloads", "peer_copies", "waits", "searches", "tf32_calls")),
        ("held", ctypes.c_size_t * 5),
        *((name, ctypes.c_int64) for name in ("submissions", "replays", "refused_in_capture", "generated_launches")),
        *((name, ctypes.c_int64) for name in ("plans", "roomy_plans")),
        ("computes", ctypes.c_bool),
    )


def count(step: Callable[[], object], controls: Controls) -> dict[str, int]:
    for _ in range(WARMING_STEPS):
        step()
    before = Controls.from_buffer_copy(controls)
    step()
    return {name: getattr(controls, name) - getattr(before, name) for name in COLUMNS}


def problems_of(name: str, counts: dict[str, int]) -> list[str]:
    if name in ON_THE_CPU:
        return ["it should have stayed on the CPU"] if counts["launches"] else []
    # Batch norm takes more launches with the channels last, as tensor cores want them.
    most = sys.maxsize if os.environ.get("SLUICE_TF32") == "1" else MOST_LAUNCHES.get(name, sys.maxsize)
    checks = {
        "it launches nothing": counts["launches"] == 0,
        "it launches too much": counts["launches"] > most,
        "it isn't replayed": counts["submissions"] > 1 + counts["launches"] // COMMANDS_IN_A_GRAPH,
        "the host waits more than once": counts["waits"] > 1,
        "more than the result comes back": counts["downloads"] > 1,
    }
    return [problem for problem, holds in checks.items() if holds]


def main(library: str, module: str, bench: str, *names: str) -> int:
    sys.path[:0] = [bench, f"{bench}/../conformance"]
    workloads, tf_c = importlib.import_module("workloads"), importlib.import_module("tf_c")
    os.environ.update(SLUICE_GPU_MODULE=os.path.abspath(module), CUDA_VISIBLE_DEVICES="0", SLUICE_DEVICE="auto")
    lib = tf_c.load(os.path.abspath(library))
    get_controls = ctypes.CDLL(os.path.abspath(module)).sluice_simulated_controls
    get_controls.restype = ctypes.POINTER(Controls)
    controls = get_controls().contents
    failures = 0
    print(f"{'workload':28}" + "".join(f"{column:>12}" for column in (*COLUMNS, "cuDNN plans")))
    with tempfile.TemporaryDirectory() as cache:
        for folder in workloads.unpack(Path(bench) / "workloads.tar.xz", Path(cache)):
            if names and folder.name not in names:
                continue
            trains = not workloads.describe(folder)["frozen"]
            session = tf_c.Session(lib, workloads.complete_graph(folder).read_bytes(), tf_c.config_proto(threads=1))
            # The self-check, and the probes of an inference's fused layers, need the arithmetic.
            controls.computes = True
            if trains:
                session.run({}, targets=["init"])
            controls.computes = not trains
            plans = controls.plans
            step = tf_c.Step(session, workloads.feeds(folder), ["result"], ["train"] if trains else [])
            counts = count(step, controls)
            step.close()
            session.close()
            problems = problems_of(folder.name, counts)
            figures = "".join(f"{figure:12}" for figure in (*counts.values(), controls.plans - plans))
            print(f"{folder.name:28}{figures}  {'; '.join(problems)}", flush=True)
            failures += bool(problems)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
