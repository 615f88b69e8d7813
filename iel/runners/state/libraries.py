"""The global settings of Python's own modules and of the libraries that scientists use.

Each function is given its module once a task has imported that. Nothing here imports one.
"""

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial, wraps
from operator import attrgetter
from typing import Any

from iel.runners.state import generators
from iel.runners.state.settings import Setting, Settings, attribute, contents

LOGGER = ("level", "handlers", "filters", "propagate", "disabled")
NEW_LOGGER = dict(zip(LOGGER, (0, [], [], True, False), strict=True))
DECIMAL = ("prec", "rounding", "Emin", "Emax", "capitals", "clamp")


def _options(read: Callable[[], Any], write: Callable[..., object], setters: str = "") -> Setting:
    """For a library whose setter takes as keywords what its getter gives."""
    return Setting(read, lambda wanted: write(**wanted), setters)


def _one_by_one(read: Callable[[], Any], write: Callable[[Any, Any], object], setters: str) -> Setting:
    def write_changed(wanted: Mapping[str, Any]) -> None:
        for name, held in read().items():
            if name in wanted and held is not wanted[name] and held != wanted[name]:
                write(name, wanted[name])

    return Setting(read, write_changed, setters)


def _logging(logging: Any) -> Settings:
    facts = attrgetter(*LOGGER)
    new = tuple(NEW_LOGGER.values())

    def loggers() -> dict[str, Any]:
        named = list(logging.root.manager.loggerDict.items())
        return {"": logging.root} | {name: one for name, one in named if isinstance(one, logging.Logger)}

    def read() -> dict[str, Any]:
        changed = ((name, found) for name, one in loggers().items() if (found := facts(one)) != new)
        return {name: dict(zip(LOGGER, found, strict=True)) for name, found in changed}

    def write(wanted: Mapping[str, Any]) -> None:
        for name, logger in loggers().items():
            for handler in logger.handlers:
                with suppress(OSError, ValueError):
                    handler.flush()
            for fact, value in wanted.get(name, NEW_LOGGER).items():
                setattr(logger, fact, list(value) if isinstance(value, list) else value)
        logging.root.setLevel(logging.root.level)  # It clears every logger's cache of levels.

    return {
        "loggers": Setting(read, write, "Logger|Config|Handler|setLevel"),
        "disabled": Setting(partial(getattr, logging.root.manager, "disable"), logging.disable),
    }


def _decimal(decimal: Any) -> Settings:
    def read() -> dict[str, Any]:
        context = decimal.getcontext()
        return {name: getattr(context, name) for name in DECIMAL} | {"traps": dict(context.traps)}

    write = lambda **wanted: decimal.setcontext(decimal.Context(**wanted))  # noqa: E731
    return {"context": _options(read, write, "[gs]etcontext")}


def _numpy(numpy: Any) -> Settings:
    return {
        "errors": _options(numpy.geterr, numpy.seterr, "seterr"),
        "printing": _options(numpy.get_printoptions, numpy.set_printoptions, "printoptions"),
    }


def _matplotlib(matplotlib: Any) -> Settings:
    """`rcParams` is read as a plain dict, since its own methods would choose a backend."""
    params = matplotlib.rcParams

    def write(wanted: dict[str, Any]) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if pyplot is not None and wanted["backend"] != dict.get(params, "backend"):
            vars(pyplot)["_backend_mod"] = None  # It loads the backend when it next needs one.
        dict.update(params, wanted)

    return {
        "rcParams": Setting(lambda: dict(dict.items(params)), write, "^rc|^use$|style|^set_|^set$"),
        "colormaps": contents(matplotlib.colormaps, "_cmaps", "colormaps"),
    }


def _pandas(pandas: Any) -> Settings:
    config = sys.modules["pandas._config.config"]

    def read() -> dict[str, Any]:
        found = {}
        for name in config._registered_options.keys() - config._deprecated_options.keys():
            section, last = config._get_root(name)
            found[name] = section[last]
        return found

    return {"options": _one_by_one(read, pandas.set_option, "option")}


def _torch(torch: Any) -> Settings:
    def read_threads() -> int | None:
        """None while they are as many as the task was given."""
        return None if (threads := torch.get_num_threads()) == _granted_threads() else int(threads)

    def read_device() -> Any:
        context = getattr(torch._GLOBAL_DEVICE_CONTEXT, "device_context", None)
        return context and context.device

    return {
        "random": generators.of_torch(torch),
        "dtype": Setting(torch.get_default_dtype, torch.set_default_dtype),
        "device": Setting(read_device, torch.set_default_device),
        "gradients": Setting(torch.is_grad_enabled, torch.set_grad_enabled),
        "anomalies": Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        "determinism": Setting(torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        "precision": Setting(torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "32"),
        "threads": Setting(read_threads, lambda wanted: torch.set_num_threads(wanted or _granted_threads())),
        "printing": contents(torch._tensor_str.PRINT_OPTS, "__dict__"),
        **{name: attribute(torch.backends.cudnn, name) for name in ("enabled", "benchmark", "deterministic")},
    }


def _granted_threads() -> int:
    given = os.environ.get("OMP_NUM_THREADS", "")
    return int(given) if given.isdecimal() else 1


def _joblib(joblib: Any) -> Settings:
    """`parallel_config` without `with` sets the backend for good."""
    return {"backend": contents(joblib._backend, "__dict__")}


def _mpi_pool(pool: Any) -> Settings:
    """Its workers are started by the launcher, which knows nothing of the task. It has no settings."""
    start = pool.MPIPoolExecutor.__init__

    @wraps(start)
    def start_in_task(*arguments: Any, **options: Any) -> None:
        path, env = [*options.pop("path", ()), *sys.path], os.environ | dict(options.pop("env", ()))
        start(*arguments, **{"path": path, "env": env, "wdir": os.getcwd()} | options)

    pool.MPIPoolExecutor.__init__ = start_in_task
    return {}


LIBRARIES: dict[str, Callable[[Any], Settings]] = {
    "asyncio.events": lambda events: {"loop": attribute(events, "_event_loop_policy")},
    "csv": lambda csv: {"limit": Setting(csv.field_size_limit, csv.field_size_limit, "field_size_limit")},
    "decimal": _decimal,
    "logging": _logging,
    "multiprocessing.context": lambda module: {
        "start": attribute(module._default_context, "_actual_context")
    },
    "random": lambda random: {"random": generators.of_python(random)},
    "socket": lambda socket: {"timeout": Setting(socket.getdefaulttimeout, socket.setdefaulttimeout)},
    "tempfile": lambda tempfile: {"folder": attribute(tempfile, "tempdir", False)},
    "jax": lambda jax: {"config": _one_by_one(lambda: jax.config.values, jax.config.update, "config")},
    "joblib.parallel": _joblib,
    "matplotlib": _matplotlib,
    "matplotlib._pylab_helpers": lambda helpers: {"figures": contents(helpers.Gcf, "figs")},
    "mpi4py.futures.pool": _mpi_pool,
    "mpmath": lambda mpmath: {"precision": attribute(mpmath.mp, "prec")},
    "numpy": _numpy,
    "numpy.random": lambda random: {"random": generators.of_numpy(random)},
    "pandas": _pandas,
    "scipy.special": lambda special: {"errors": _options(special.geterr, special.seterr, "seterr")},
    "sklearn": lambda sklearn: {"config": _options(sklearn.get_config, sklearn.set_config, "set_config")},
    "torch": _torch,
    "xarray.core.options": lambda options: {"options": contents(options, "OPTIONS")},
    "xgboost": lambda xgboost: {"config": _options(xgboost.get_config, xgboost.set_config, "set_config")},
}
