import os
import subprocess
import sys

from streamfair.base.jit import jit

CALLER = """
from streamfair.base.jit import jit
from callee import inner

@jit
def outer():
    return inner()

print(outer(), len(outer.stats.cache_hits))
"""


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


def test_code_with_nowhere_to_cache_still_compiles():
    scope = {}
    exec("def double(n): return 2 * n", scope)
    assert jit(scope["double"])(21) == 42
