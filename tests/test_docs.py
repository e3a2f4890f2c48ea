"""The examples in the manual run, its configs load, and its links lead somewhere."""

import doctest
import io
import logging
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout, suppress
from functools import partial
from pathlib import Path

import pytest
import typer

import streamfair
from streamfair.cli import app
from streamfair.config import load_config
from streamfair.engine.connectors import connector_options
from tests.support.servers import PATIENCE, free_port
from tests.support.streams import COMMAND, toml

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
NEEDS_A_CLUSTER = {"--bootstrap-servers", "--spark"}


def pages(has=""):
    chosen = [page for page in PAGES if re.search(has, page.read_text())]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.stem)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def steps(page):
    """Each block: the name to save it under, if any, its language, its text, and the output that follows."""
    name = r"(?:\bas\s`([\w.-]+)`:\n\n)?"
    output = r"(?:\n(?:[^\n`]*:\n\n)?```text\n(.*?)^```\n)?"
    return re.findall(rf"{name}^```([^\n]*)\n(.*?)^```\n{output}", page.read_text(), re.S | re.M)


def commands(code):
    """The words of each command. One goes on past a backslash, and while a quote is open."""
    pending = ""
    for line in code.replace("\\\n", "").splitlines(keepends=True):
        pending += line
        with suppress(ValueError):
            words = shlex.split(pending, comments=True)
            pending = ""
            if words:
                yield words


class Shell:
    """Runs a page's commands. A server gets a free port, and runs until the page ends."""

    def __init__(self, page, servers, capfd):
        self._has_client = "\ncurl " in page.read_text()
        self._servers = servers
        self._capfd = capfd
        self._addresses = {}

    def run(self, code):
        self._capfd.readouterr()
        for program, *words in commands(code):
            if program.endswith("streamfair"):
                self._streamfair(words)
            elif program == "curl" or (program == "python" and words[0].startswith("examples/")):
                self._other(sys.executable if program == "python" else program, words)
        return self._capfd.readouterr().out

    def _streamfair(self, words):
        is_server = words[0] == "serve" or (words[0] == "run" and "--until-end" not in words)
        if is_server and self._has_client:
            self._start(words)
        elif is_server or NEEDS_A_CLUSTER.intersection(words):
            typer.main.get_command(app).commands[words[0]].make_context(words[0], words[1:])
        else:
            assert not app(words, standalone_mode=False), words

    def _start(self, words):
        shown = words[words.index("--listen") + 1]
        self._addresses[shown] = f"127.0.0.1:{free_port()}"
        words = [self._addresses.get(word, word) for word in words]
        server = self._servers.enter_context(subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL))
        self._servers.callback(server.terminate)

    def _other(self, program, words):
        for shown, address in self._addresses.items():
            words = [word.replace(shown, address) for word in words]
        if program == "curl":
            if not shutil.which(program):
                pytest.skip("curl is not on PATH")
            words += ["--noproxy", "*", "--retry", str(PATIENCE), "--retry-delay", "1", "--retry-connrefused"]
        subprocess.run([program, *words], check=True)


@pytest.fixture
def shell(page, capfd, monkeypatch, request):
    """Commands run in this process, which is much quicker, so the log that they set up is put back."""
    for logger in map(logging.getLogger, ("streamfair", "streamfair_connectors")):
        request.addfinalizer(partial(logger.setLevel, logger.level))
        for setting in ("handlers", "propagate"):
            monkeypatch.setattr(logger, setting, getattr(logger, setting))
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    with ExitStack() as servers:
        yield Shell(page, servers, capfd)
    for number, handler in handlers.items():
        signal.signal(number, handler)


@pages("```(python|sh)")
def test_examples_print_what_the_page_shows(page, shell, tmp_path, monkeypatch, request):
    """Python's output must be shown, and a command's may be. In either, `...` stands for anything."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples", ignore=shutil.ignore_patterns("*.state*"))
    monkeypatch.chdir(tmp_path)
    namespace = {}
    for file, language, code, shown in steps(page):
        if file:
            (tmp_path / file).write_text(code)
        if language not in ("python", "sh"):
            continue
        for name in re.findall(r"\b(?:adult|hmda|law)\.parquet", code):
            shutil.copyfile(request.getfixturevalue("data") / name, tmp_path / name)
        if language == "sh":
            printed = shell.run(code)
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


def test_the_reference_has_every_public_name():
    reference = (ROOT / "docs" / "api.md").read_text()
    for name in set(streamfair.__all__) - {"__version__"}:
        assert re.search(rf"^\.\. auto\w+:: (streamfair\.)?{name}\b", reference, re.M), name


def test_the_first_page_links_every_other():
    """The site's build checks its navigation. This is for those who read the Markdown itself."""
    index = ROOT / "docs" / "index.md"
    assert [
        page.name for page in PAGES[1:] if page != index and f"({page.name})" not in index.read_text()
    ] == []
