#!/usr/bin/env python3
"""Times `sluice train` on several ranks of one thread each, against one process on one thread.

All that follows `--` is the rest of the train command. Speeds are the command's own, of its steps alone, and the rounds
take each kind of run in turn. A ratio is the median of the rounds' own. Run it with nothing else running.
"""

import argparse
import json
import os
import statistics
import subprocess
import time


def run_together(commands: list[list[str]]) -> tuple[float, float]:
    """Returns the examples a second of the slowest, and the seconds from the start to the last exit."""
    start = time.monotonic()
    children = [subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) for line in commands]
    speeds = []
    for child in children:
        out, err = child.communicate()
        if child.returncode != 0:
            raise SystemExit(err)
        speeds.append(float(json.loads(out)["examples_per_second"]))
    return min(speeds), time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sluice", default="build/sluice")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=100, help="the global batch")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("train", nargs="+")
    args = parser.parse_args()

    def train(batch: int) -> list[str]:
        return [args.sluice, "train", *args.train, "--batch", str(batch), "--threads", "1", "--device", "cpu", "--json"]

    mpirun = ["mpirun", "-np", str(args.ranks), *(["--allow-run-as-root"] if os.geteuid() == 0 else [])]
    share = args.batch // args.ranks
    # A label, the commands, and the examples in a step of each. The last two show what the machine and the model allow.
    kinds = [
        ("one process", [train(args.batch)], args.batch),
        (f"{args.ranks} ranks", [[*mpirun, *train(args.batch), "--distributed"]], args.batch),
        (f"{args.ranks} processes apart, a share each", [train(share)] * args.ranks, share),
        (f"{args.ranks} processes apart, a batch each", [train(args.batch)] * args.ranks, args.batch),
    ]
    rounds = [[run_together(commands) for _, commands, _ in kinds] for _ in range(args.rounds)]
    alone = [1000 * args.batch / runs[0][0] for runs in rounds]
    for (label, _, batch), runs in zip(kinds, zip(*rounds, strict=True), strict=True):
        steps = [1000 * batch / speed for speed, _ in runs]
        ratios = [one / step for one, step in zip(alone, steps, strict=True)]
        print(
            f"{label:34} {statistics.median(steps):6.2f} ms a step, {statistics.median(ratios):.2f}x",
            f"({min(ratios):.2f} to {max(ratios):.2f}); {statistics.median(s for _, s in runs):.2f} s with start-up",
        )


if __name__ == "__main__":
    main()
