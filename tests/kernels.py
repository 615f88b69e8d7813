"""Kernels and calls that the tests of kernel workflows share."""

import json
import textwrap

from iel.journal.folder import journal_path

SOURCE = """
__kernel void fill(__global float *out, float value) {
    out[get_global_id(0)] = value + get_global_id(0);
}
__kernel void scale(__global const float *src, __global float *dst, float by) {
    dst[get_global_id(0)] = by * src[get_global_id(0)];
}
__kernel void bump(__global float *x) {
    x[get_global_id(0)] += 1;
}
__kernel void add(__global const float *a, __global const float *b, __global float *sum) {
    sum[get_global_id(0)] = a[get_global_id(0)] + b[get_global_id(0)];
}
#ifndef SIGN
#define SIGN 1
#endif
__kernel void mirror(__global const float *src, __global float *dst, __local float *tile) {
    tile[get_local_id(0)] = src[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    dst[get_global_id(0)] = SIGN * tile[get_local_size(0) - 1 - get_local_id(0)];
}
__kernel void transpose(__global const float *src, __global float *dst) {
    size_t row = get_global_id(0), column = get_global_id(1);
    dst[column * get_global_size(0) + row] = src[row * get_global_size(1) + column];
}
"""

CALLS = """
import time
import numpy as np
import iel

def give(tags, size=8, delay=0):
    time.sleep(delay)
    for number, tag in enumerate(tags):
        iel.tput(tag, np.arange(size, dtype=np.float32) + number)

def take(tags):
    return [iel.tget(tag).tolist() for tag in tags]

def fail():
    raise ValueError("no data")
"""


def prepare(project, code="", source=""):
    project.write("k.cl", SOURCE + textwrap.dedent(source))
    project.write("m.py", CALLS + textwrap.dedent(code))


def run(project, workflow, code="", source="", **options):
    """Runs the workflow beside k.cl and m.py, and returns its tasks."""
    prepare(project, code, source)
    project.run(workflow, **options)
    return project.tasks()


def events(project, name):
    """The journal's whole lines of one kind, so far."""
    path = journal_path(project.run_dir)
    lines = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [line for line in lines if line["event"] == name]


def launched(tasks):
    return sorted((task for task in tasks.values() if task["device"]), key=lambda task: task["start"])


def driver(task):
    """`basic` or `pthread`."""
    return task["device"].partition("/")[2].partition("-")[0]
