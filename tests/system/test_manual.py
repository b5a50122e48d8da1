"""The installed manual pages keep up with the settings, the commands and the headers."""

import re
import subprocess
from pathlib import Path

import header
import pytest

HERE = Path(__file__).resolve().parent
RUNTIME = HERE.parents[1] / "runtime"


def printed(*command):
    return subprocess.check_output(command, text=True)


@pytest.fixture
def page(prefix):
    def rendered(name):
        path = prefix / "share" / "man" / f"man{name[-1]}" / name
        return re.sub(".\b", "", printed("mandoc", "-Tascii", "-Owidth=1000", path))

    return rendered


@pytest.fixture(scope="module")
def tables(tmp_path_factory):
    """The rows of the product's tables, by kind."""
    program = tmp_path_factory.mktemp("tables") / "setting_tables"
    modules = "config/settings config/plugstack_args config/rail_filter proto/mesh"
    modules += " config/duration util/error util/tcp_port util/text"
    sources = [HERE / "programs/setting_tables.c", *(RUNTIME / f"{m}.c" for m in modules.split())]
    subprocess.run(["cc", "-D_GNU_SOURCE", f"-I{RUNTIME}", *sources, "-o", program], check=True)
    rows = {}
    for kind, *row in (line.split("\t") for line in printed(program).splitlines()):
        rows.setdefault(kind, []).append(row)
    return rows


@pytest.fixture
def settings(tables):
    """Of each: its name, default and values."""
    return tables["setting"]


def entries(text):
    """The text of each item of a page's lists, by its first word."""
    text = text.split("\nEXAMPLES\n")[0]
    items = re.findall(r"^ {5}([\w-]+)(.*(?:\n+ {6,}.*)*)", text, re.MULTILINE)
    return {word: rest for word, rest in items if re.match(r" ?\[?=|\n", rest)}


def words_of(text):
    return set(re.findall(r"[\w-]+", text))


def choices_of(values):
    return {word for word in re.findall(r"\w+", values) if not word.isupper() or "_" in word}


def test_gcoll_conf_has_exactly_the_settings_with_their_values_and_defaults(page, settings):
    described = entries(page("gcoll.conf.5"))
    assert set(described) == {name for name, *_ in settings}
    for name, default, values in settings:
        assert choices_of(values) <= words_of(described[name]), name
        assert not default or f"Default: {default}." in described[name], name


def test_sruns_options_are_exactly_the_flags_with_their_values(page, settings):
    described = {word: text for word, text in entries(page("gcoll.7")).items() if "--" in word}
    flags = {f"--gcoll-{name}": values for name, _, values in settings}
    assert set(described) == {"--gcoll", *flags}
    for flag, values in flags.items():
        assert choices_of(values) <= words_of(described[flag]), flag


def test_the_plugins_page_has_exactly_its_arguments(page, tables):
    assert set(entries(page("spank_gcoll.8"))) == {name for [name] in tables["argument"]}


def test_every_command_is_there_with_its_options(page, prefix, settings):
    gcoll = prefix / "bin" / "gcoll"
    sections = dict(re.findall(r"^   gcoll (\w+)(.*(?:\n+ {5}.*)*)", page("gcoll.1"), re.MULTILINE))
    commands = re.findall(r"^  (\w+) ", printed(gcoll, "--help"), re.MULTILINE)
    shared = {f"--{name}" for name, *_ in settings}
    assert "run" in commands
    for command in commands:
        usage = printed(gcoll, command, "--help")
        options = set(re.findall(r"^  (?:-\w, )?(--[\w-]+)", usage, re.MULTILINE))
        assert options - shared <= words_of(sections[command]), command


def test_every_function_has_a_page_with_its_declaration(page, prefix):
    for name, declaration in header.prototypes(prefix).items():
        assert "".join(declaration.split()) in "".join(page(f"{name}.3").split())


def test_every_constant_is_explained(page, prefix):
    pages = "".join(page(path.name) for path in (prefix / "share" / "man" / "man3").iterdir())
    assert set(header.constants(prefix)) <= words_of(pages)


def test_the_pages_are_well_formed_and_refer_to_pages_that_exist(prefix):
    pages = {path.name: path for path in (prefix / "share" / "man").glob("man?/*")}
    subprocess.run(["mandoc", "-Tlint", "-Wwarning", *pages.values()], check=True)
    for path in pages.values():
        assert not re.search(r"@\w+@", path.read_text())
        for name, section in re.findall(r"Xr (\S*gcoll\S*) (\d)", path.read_text()):
            assert f"{name}.{section}" in pages, path.name
