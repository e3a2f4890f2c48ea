"""No function has a cyclomatic complexity over 15, by radon's count. Compiled kernels may."""

import ast
from pathlib import Path

from radon.complexity import cc_visit_ast

ROOT = Path(__file__).parents[1]


def test_no_function_has_too_many_branches():
    too_complex = {}
    for path in [*ROOT.glob("streamfair/**/*.py"), *ROOT.glob("connectors/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.FunctionDef) and {"kernel", "jit"}.isdisjoint(
                map(ast.unparse, node.decorator_list)
            ):
                (function,) = cc_visit_ast(node)
                if function.complexity > 15:
                    too_complex[f"{path.relative_to(ROOT)}: {node.name}"] = function.complexity
    assert too_complex == {}
