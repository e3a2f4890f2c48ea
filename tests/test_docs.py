"""The examples in the manual run, its configs load, and its links lead somewhere."""

import re
import shlex
import shutil
import tomllib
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

pytestmark = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def test_examples(page, tmp_path, monkeypatch, request):
    if "adult.parquet" in "".join(blocks(page, "sh")):
        shutil.copy(request.getfixturevalue("data") / "adult.parquet", tmp_path)
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.state*"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KAFKA_PASSWORD", "secret")
    namespace = {}
    for code in blocks(page, "python"):
        exec(code, namespace)

    for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
        program, *words = shlex.split(line, comments=True) or [""]
        if program.endswith("streamfair") and NEEDS_A_CLUSTER.intersection(words):
            typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
        elif program.endswith("streamfair"):
            done = streamfair(*words)
            assert done.returncode == 0, f"{line}\n{done.stderr}"

    whole = tomllib.loads(blocks(ROOT / "docs" / "streams.md", "toml")[0])
    for part in blocks(page, "toml"):
        path = tmp_path / "part.toml"
        path.write_text("".join(f"{k} = {toml(v)}\n" for k, v in (whole | tomllib.loads(part)).items()))
        config = load_config(path)
        for name, table in config.sources.items():
            connector_options("sources", table, name)


def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
