"""The examples in the manual run, its configs load, and its links lead somewhere."""

import doctest
import io
import re
import shlex
import shutil
import tomllib
from contextlib import redirect_stdout
from pathlib import Path

import pytest
import typer

from streamfair.cli import app
from streamfair.config import load_config
from streamfair.engine.connectors import connector_options
from tests.support.streams import streamfair, toml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_CLUSTER = {"--bootstrap-servers", "--spark"}


def pages(has=""):
    chosen = [page for page in PAGES if re.search(has, page.read_text())]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def examples(page):
    """Each Python or shell block, with its output if a `text` block follows it."""
    pattern = r"^```(python|sh)\n(.*?)^```\n(?:\n(?:[^\n`]*:\n\n)?```text\n(.*?)^```)?"
    return re.findall(pattern, page.read_text(), re.S | re.M)


def run_shell(code):
    printed = ""
    for line in code.replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True) or [""]
        if program.endswith("streamfair") and (NEEDS_A_CLUSTER.intersection(words) or words[0] == "serve"):
            typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
        elif program.endswith("streamfair"):
            done = streamfair(*words)
            assert done.returncode == 0, f"{line}\n{done.stderr}"
            printed += done.stdout
    return printed


@pages("```(python|sh)")
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, request):
    """Python's output must be shown, and a command's may be. In either, `...` stands for anything."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.state*"))
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for language, code, shown in examples(page):
        for name in re.findall(r"\b(?:adult|hmda|law)\.parquet", code):
            shutil.copyfile(request.getfixturevalue("data") / name, tmp_path / name)
        if language == "sh":
            printed = run_shell(code)
        else:
            with redirect_stdout(io.StringIO()) as output:
                exec(code, namespace)
            printed = output.getvalue()
        if shown or language == "python":
            leniency = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
            assert doctest.OutputChecker().check_output(shown, printed, leniency), (
                f"{code}printed:\n{printed}"
            )


@pages("```toml")
def test_configs(page, tmp_path, monkeypatch):
    """Each TOML block loads, with the tables that it lacks taken from the first whole config."""
    whole = tomllib.loads(blocks(ROOT / "docs" / "streams.md", "toml")[0])
    for part in blocks(page, "toml"):
        for variable in re.findall(r"\$\{(\w+)\}", part):
            monkeypatch.setenv(variable, "a-secret-that-is-long-enough")
        path = tmp_path / "part.toml"
        path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in (whole | tomllib.loads(part)).items()))
        for name, table in load_config(path).sources.items():
            connector_options("sources", table, name)


@pages(r"\]\(")
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
