"""A square plate that cools with its edges held at zero.

It starts as a sum of sine waves, each of which decays at a known rate. So every number here can be
checked against the exact answer.
"""

import numpy as np
from mpi4py import MPI

import iel

WAVES = ((1, 1, 1.0), (3, 2, 0.6), (2, 5, 0.3))  # Half-waves across and down, and the amplitude.


def exact(cells, conductivity, time):
    """The temperature at the plate's inner points."""
    position = np.arange(1, cells + 1) / (cells + 1)
    return sum(
        amplitude
        * np.exp(-conductivity * np.pi**2 * (across**2 + down**2) * time)
        * np.outer(np.sin(down * np.pi * position), np.sin(across * np.pi * position))
        for across, down, amplitude in WAVES
    )


def cool(comm, cells, conductivity, times):
    """Finite differences, with a band of rows on each rank. Yields the plate at each time, on rank 0."""
    band = np.pad(np.array_split(exact(cells, conductivity, 0), comm.size)[comm.rank], 1)
    above = comm.rank - 1 if comm.rank else MPI.PROC_NULL
    below = comm.rank + 1 if comm.rank + 1 < comm.size else MPI.PROC_NULL
    for interval in np.diff(times, prepend=0):
        work = conductivity * interval * (cells + 1) ** 2
        steps = int(np.ceil(work / 0.2))  # Past 0.25 a step, the scheme is unstable.
        for _ in range(steps):
            comm.Sendrecv(band[1], above, recvbuf=band[-1], source=below)
            comm.Sendrecv(band[-2], below, recvbuf=band[0], source=above)
            around = band[:-2, 1:-1] + band[2:, 1:-1] + band[1:-1, :-2] + band[1:-1, 2:]
            band[1:-1, 1:-1] += work / steps * (around - 4 * band[1:-1, 1:-1])
        bands = comm.gather(band[1:-1, 1:-1])
        yield np.vstack(bands) if comm.rank == 0 else None


def solve(cells, conductivity, frames, interval):
    times = interval * np.arange(frames)
    for time, plate in zip(times, cool(iel.comm(), cells, conductivity, times), strict=True):
        if plate is not None:
            iel.tput("plate", (time, plate))


def analyse(conductivity, frames):
    """Runs beside the solver: compares each plate with the exact one, and passes it on to the kernels."""
    errors, curve = [], []
    for frame in range(frames):
        time, plate = iel.tget("plate")
        errors.append(np.abs(plate - exact(len(plate), conductivity, time)).max())
        curve.append((time, warmth(plate)))
        iel.tput(f"frame/{frame}", np.pad(plate, 1))
    iel.tput("cooling", np.array(curve))
    return {"largest_error": float(f"{max(errors):.2g}")}


def warmth(plate):
    """The root of the mean square temperature."""
    return np.sqrt((plate**2).sum()) / (len(plate) + 1)


def misfit(guess, cells):
    """A trial of the search: how far a coarse plate of this conductivity cools from the way that was seen."""
    times, seen = iel.tget("cooling", remove=False).T
    found = [warmth(plate) for plate in cool(iel.comm(), cells, guess, times)]
    return {"misfit": float(np.abs(found - seen).max())}


def report(conductivity, frames, interval, pixels, picture):
    """Checks every stage against the exact answer, and draws the picture."""
    rendered = [iel.tget(f"flux/{frame}") for frame in range(frames)]
    flux_error = 0.0
    for frame, flux in enumerate(rendered):
        plate = np.pad(exact(pixels - 2, conductivity, frame * interval), 1)
        wanted = conductivity * np.hypot(*np.gradient(plate, 1 / (pixels - 1)))
        flux_error = max(flux_error, np.abs(flux - wanted).mean() / wanted.mean())
    solver_error = iel.results("analyse")[0].result["largest_error"]
    found = iel.tget("fit/best")["params"]["guess"]
    print(f"solver: off by {solver_error}; kernels: by {flux_error:.2%}; search: {found} for {conductivity}")
    if solver_error > 2e-3 or flux_error > 0.03 or abs(found - conductivity) > 0.025:
        raise ValueError("the results do not agree with the exact answer")
    draw(picture, [iel.tget(f"picture/{frame}") for frame in range(frames)], interval, conductivity)
    return {"agrees": True, "picture": picture}


def draw(path, pictures, interval, conductivity):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 5.6), layout="constrained")
    top, bottom = figure.subfigures(2)
    top.suptitle("Heat flux in the plate, rendered by OpenCL kernels")
    shown = np.linspace(0, len(pictures) - 1, 5).round().astype(int)
    for axes, frame in zip(top.subplots(1, len(shown)), shown, strict=True):
        axes.imshow(pictures[frame])
        axes.set(title=f"t = {frame * interval:.3f}", xticks=[], yticks=[])
    cooling, search = bottom.subplots(1, 2)
    times, seen = iel.tget("cooling", remove=False).T
    smooth = np.linspace(0, times[-1], 50)
    cooling.plot(smooth, [warmth(exact(32, conductivity, time)) for time in smooth], label="exact")
    cooling.plot(times, seen, "o", label="solver")
    cooling.set(xlabel="time", ylabel="RMS temperature")
    cooling.legend()
    trials = iel.results("misfit")
    search.semilogy(
        [t.params["guess"] for t in trials], [t.result["misfit"] for t in trials], "o-", label="trials"
    )
    search.axvline(conductivity, color="grey", linestyle=":", label="true value")
    search.set(xlabel="conductivity", ylabel="misfit")
    search.legend()
    figure.savefig(path, dpi=90)
