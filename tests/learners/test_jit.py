import os
import subprocess
import sys

import numba
import pytest

from streamfair.base.jit import jit

CALLER = """
from streamfair.base.jit import jit
from callee import inner

@jit
def outer():
    return inner()

print(outer(), len(outer.stats.cache_hits))
"""

OVERRUN = """
import numpy as np
from streamfair.base.jit import kernel

@kernel
def third(values):
    return values[2]

third(np.zeros(3)[:2])
"""


def double(n):
    return 2 * n


def test_an_edited_callee_is_recompiled(tmp_path):
    def run(answer):
        source = f"from streamfair.base.jit import jit\n\n@jit\ndef inner():\n    return {answer}\n"
        (tmp_path / "callee.py").write_text(source)
        command = [sys.executable, "-B", tmp_path / "caller.py"]
        environment = os.environ | {"NUMBA_DISABLE_JIT": "0"}
        return subprocess.run(
            command, check=True, capture_output=True, text=True, env=environment
        ).stdout.split()

    (tmp_path / "caller.py").write_text(CALLER)
    assert [run(1), run(1), run(2)] == [["1", "0"], ["1", "1"], ["2", "0"]]


def test_a_run_with_bounds_checks_catches_a_kernel_that_was_cached_without(tmp_path):
    (tmp_path / "overrun.py").write_text(OVERRUN)

    def errors(checked):
        environment = os.environ | {"NUMBA_DISABLE_JIT": "0", "NUMBA_BOUNDSCHECK": checked}
        command = [sys.executable, "-B", tmp_path / "overrun.py"]
        return subprocess.run(command, check=False, capture_output=True, text=True, env=environment).stderr

    assert errors("0") == ""
    assert "IndexError" in errors("1")


@pytest.mark.parametrize("private", ["numba.core.caching.FunctionCache", "the source stamp"])
def test_without_numbas_private_parts_there_is_no_cache(private, monkeypatch):
    numba.njit(double)(1)  # Numba's own modules load now, while they find all of its parts.
    if private == "the source stamp":
        monkeypatch.setattr("numba.core.caching.IndexDataCacheFile.__init__", lambda *_, **__: None)
    else:
        monkeypatch.delattr(private)
        monkeypatch.delitem(sys.modules, "streamfair.base.jit_cache", raising=False)
    compiled = jit(double)
    assert (compiled(21), compiled.stats.cache_path) == (42, None)


def test_code_with_nowhere_to_cache_still_compiles():
    scope = {}
    exec("def double(n): return 2 * n", scope)
    assert jit(scope["double"])(21) == 42
