"""A kernel workflow on PoCL's serial and threaded devices: planned, round-robin, and on each device alone."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from iel.journal.folder import journal_path
from iel.transport.launchers import mpiexec_words

IMAGES = 40
SIDE = 512
RADIUS = 4
REPEATS = 3
RANKS = 4  # The executive, the planner, and a worker for each device.
PLACEMENTS = {
    "Planned": ["cpu"],
    "Round-robin": ["basic", "pthread"],
    "Serial device alone": ["basic"],
    "Threaded device alone": ["pthread"],
}

# `blur` gains from threads, and `smooth`, which is one work-item, cannot.
KERNELS = """
__kernel void draw(__global float *dst, int image) {
    int row = get_global_id(0), column = get_global_id(1);
    dst[row * SIDE + column] = (row * image + column * column) % 251;
}
__kernel void blur(__global const float *src, __global float *dst) {
    int row = get_global_id(0), column = get_global_id(1);
    float sum = 0;
    for (int down = -RADIUS; down <= RADIUS; down++)
        for (int right = -RADIUS; right <= RADIUS; right++)
            sum += src[(row + down + SIDE) % SIDE * SIDE + (column + right + SIDE) % SIDE];
    dst[row * SIDE + column] = sum;
}
__kernel void smooth(__global const float *src, __global float *level) {
    float value = 0;
    for (int pass = 0; pass < 32; pass++)
        for (int pixel = 0; pixel < SIDE * SIDE; pixel++)
            value += (src[pixel] - value) / 64;
    level[0] = value;
}
"""
GATHER = """
import iel

def gather(images):
    return [float(iel.tget(f"level/{image}")[0]) for image in range(images)]
"""


class Outcome(NamedTuple):
    seconds: float  # From the start of the first kernel to the end of the last task.
    predicted: float
    serial: int  # Kernels on the serial device.


def workflow() -> dict[str, object]:
    def kernel(name: str, size: object, **args: object) -> dict[str, object]:
        defines = {"SIDE": SIDE, "RADIUS": RADIUS}
        return {
            "kernel": f"k.cl:{name}",
            "global": size,
            "defines": defines,
            "device": "{{device}}",
            "args": args,
        }

    return {
        "modules": {
            "draw": kernel("draw", [SIDE, SIDE], dst={"put": "./sharp"}, image="{{image}}"),
            "blur": kernel("blur", "src", src={"get": "./sharp"}, dst={"put": "./soft"}),
            "smooth": kernel("smooth", 1, src={"get": "./soft"}, level={"put": "level/{{image}}"}),
            "gather": {"call": "gather.py:gather", "args": {"images": IMAGES}},
        },
        "groups": {
            "images": {"order": ["draw", "blur", "smooth"], "each": "images.csv"},
            "gather": {"order": ["gather"], "depends": ["images"]},
        },
    }


def numpy_level(image: int) -> float:
    rows, columns = np.indices((SIDE, SIDE))
    soft = (rows * image + columns**2) % 251
    for axis in (0, 1):
        soft = sum(np.roll(soft, shift, axis) for shift in range(-RADIUS, RADIUS + 1))
    weights = (63 / 64) ** np.arange(4 * SIDE) / 64  # Earlier pixels weigh less than a float can hold.
    return float(soft.ravel()[::-1][: len(weights)] @ weights)


def run(folder: Path, devices: list[str], expected: list[float]) -> Outcome:
    rows = (f"{image},{devices[image % len(devices)]}\n" for image in range(IMAGES))
    (folder / "images.csv").write_text("image,device\n" + "".join(rows))
    run_dir = Path(tempfile.mkdtemp(dir=folder), "run")
    words = [sys.executable, "-P", "-m", "iel", "run", "kernels.yaml", f"--run-dir={run_dir}"]
    variables = os.environ | {"POCL_DEVICES": "basic pthread", "IEL_MODELS": str(folder / "models")}
    done = subprocess.run(
        [*mpiexec_words(RANKS), *words],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        check=False,
    )
    if done.returncode:
        raise RuntimeError(done.stdout + done.stderr)
    lines = [json.loads(line) for line in journal_path(run_dir).read_text().splitlines()]
    *kernels, gathered = (line for line in lines if line["event"] == "ended")
    np.testing.assert_allclose(gathered["result"], expected, rtol=1e-4)
    began = min(line["start"] for line in kernels)
    plan = next(line for line in lines if line["event"] == "planned")
    serial = sum("/basic" in line["device"] for line in kernels)
    return Outcome(gathered["end"] - began, plan["front"][plan["chosen"]][0], serial)


def main() -> None:
    expected = [numpy_level(image) for image in range(IMAGES)]
    outcomes: dict[str, list[Outcome]] = {name: [] for name in PLACEMENTS}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "k.cl").write_text(KERNELS)
        (folder / "gather.py").write_text(GATHER)
        (folder / "kernels.yaml").write_text(json.dumps(workflow()))
        run(folder, PLACEMENTS["Planned"], expected)  # It fills the compiler's cache and the model library.
        for _ in range(REPEATS):
            for placement, devices in PLACEMENTS.items():
                outcomes[placement].append(run(folder, devices, expected))

    print(f"### {IMAGES} images through three kernels, on two PoCL devices\n")
    print("| Placement | Makespan (s) | Range (s) | Predicted (s) | Kernels on the serial device |")
    print("|---|---|---|---|---|")
    for placement, runs in outcomes.items():
        times, predictions, counts = zip(*runs, strict=True)
        print(
            f"| {placement} | {statistics.median(times):.2f} | {min(times):.2f} to {max(times):.2f} | "
            f"{statistics.median(predictions):.2f} | {statistics.median_low(counts)} of {3 * IMAGES} |"
        )
    print(
        f"\nMedians of {REPEATS} runs, whose results all equal NumPy's. The prediction is each run's first "
        "plan. Unlike the makespan, it leaves out the workers' loading of OpenCL and the kernels.\n"
    )


if __name__ == "__main__":
    main()
