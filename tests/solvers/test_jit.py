import importlib.util

import numba
import pytest

SOURCE = "from iel.solvers.jit import compiled\n\n@compiled\ndef twice(x):\n    return 2 * x\n"


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_code_compiles_where_the_package_cannot_be_written(tmp_path, monkeypatch, home_is_writable):
    # A file in place of a folder stops root too, which permissions would not.
    (tmp_path / "__pycache__").touch()
    home = tmp_path / ("home" if home_is_writable else "__pycache__")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("XDG_CACHE_HOME", raising=False)
    monkeypatch.delenv("NUMBA_CACHE_DIR", raising=False)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "loops.py").write_text(SOURCE)
    spec = importlib.util.spec_from_file_location("loops", tmp_path / "loops.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    assert module.twice(21) == 42
    assert bool(list(tmp_path.rglob("*.nbc"))) == home_is_writable
