"""The manual's examples and the notebooks run, and the API page lists what is exported."""

import importlib
import inspect
import re
import shlex
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import npu_emu
from npu_emu.cli.app import build_app
from npu_emu.cli.atc import normalise_arguments
from npu_emu.frontend.options import AllKeywords

ROOT = Path(__file__).parents[1]
README, CHINESE_README = ROOT / "README.md", ROOT / "README.zh-CN.md"
ENGLISH_PAGES = [
    README,
    ROOT / "CONTRIBUTING.md",
    ROOT / "CHANGELOG.md",
    *sorted(ROOT.glob("docs/*.md")),
]
PAGES = [*ENGLISH_PAGES, CHINESE_README]
PUBLIC = [
    "",
    ".aicore",
    ".demo",
    ".frontend",
    ".instructions",
    ".layout",
    ".ops",
    ".plots",
    ".slicing",
    ".tiling",
]
# Pages whose commands need third-party files, with their place under NPU_EMU_TEST_DATA.
PAGE_DATA = {
    "porting.md": "models/cct2_opset20/*",
    "tiles.md": "models/cct2_opset20/*",
    "training.md": "models/migraphx/mnist-8.onnx",
}
# A block that starts like this is a file for the page's commands.
FILE_NAME = re.compile(r"(?:#|//) (\w+\.(?:py|cpp))\n")


def read(page):
    return page.read_text(encoding="utf-8")


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", read(page), re.S | re.M)
    return list(map(textwrap.dedent, found))


def examples(page):
    return [code for code in blocks(page, "python") if not FILE_NAME.match(code)]


def commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [line for line in lines if line.startswith(("npu-emu ", "python "))]


def shell_steps(page):
    """The commands of each `sh` block, with the output that a `text` block right after it shows."""
    found = re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", read(page), re.S | re.M)
    return [(commands(block), shown) for block, shown in found if commands(block)]


def page_name(page):
    return page.name


def run(folder, program, *arguments):
    """In a fresh process, as a reader would."""
    start = [sys.executable] if program == "python" else [sys.executable, "-m", "npu_emu"]
    return subprocess.run([*start, *arguments], cwd=folder, capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, ENGLISH_PAGES)), ids=page_name)
def test_python_examples(page, tmp_path):
    (tmp_path / "example.py").write_text("\n".join(examples(page)), encoding="utf-8")
    done = run(tmp_path, "python", "example.py")
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(shell_steps, ENGLISH_PAGES)), ids=page_name)
def test_command_examples(page, tmp_path, request):
    if page.name in PAGE_DATA:
        for path in request.getfixturevalue("test_data").glob(PAGE_DATA[page.name]):
            shutil.copyfile(path, tmp_path / path.name)
    for code in blocks(page, "python") + blocks(page, "cpp"):
        if name := FILE_NAME.match(code):
            (tmp_path / name[1]).write_text(code)

    for lines, shown in shell_steps(page):
        printed = ""
        for line in lines:
            done = run(tmp_path, *shlex.split(line, comments=True))
            assert done.returncode == line.endswith("# exits with 1"), (line, done.stderr)
            printed += done.stdout
        for line in shown.splitlines():
            assert " ".join(line.split()) in " ".join(printed.split())


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "console")], ids=page_name)
def test_commands_on_the_readers_files_have_real_flags(page):
    for line in commands("".join(blocks(page, "console"))):
        arguments = normalise_arguments(shlex.split(line, comments=True)[1:])
        command, _, _ = build_app().parse_args(arguments, exit_on_error=False)
        assert command.__name__ == arguments[0]


def test_no_command_escapes_these_tests():
    unfenced = {page.name: re.sub(r"```.*?```", "", read(page), flags=re.S) for page in PAGES}
    assert [name for name, text in unfenced.items() if "\n    npu-emu " in text] == []


def links(page):
    return re.findall(r"\]\((?!https?:|#)([^)#]+)", read(page))


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    assert [target for target in links(page) if not (page.parent / target).exists()] == []


def test_the_readme_links_every_page():
    assert set(PAGES) - {ROOT / target for target in links(README)} == {README}


def test_pages_that_the_source_names_exist():
    sources = [*ROOT.glob("npu_emu/**/*.py"), *ROOT.glob("notebooks/*.ipynb")]
    named = {name for path in sources for name in re.findall(r"docs/\w+\.md", read(path))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    "page", [ROOT / "CONTRIBUTING.md", ROOT / "docs/architecture.md"], ids=page_name
)
def test_source_paths_that_a_page_names_exist(page):
    paths = re.findall(r"`(\w+/[\w/]*\w\.py)`", read(page))
    assert paths
    assert [p for p in paths if not ((ROOT / p).exists() or (ROOT / "npu_emu" / p).exists())] == []


def test_the_chinese_readme_has_the_same_commands_figures_and_links():
    def facts(page):
        code = re.findall(r"^```.*?^```", read(page), re.S | re.M)
        return (
            [re.sub(r" +# .*", "", block) for block in code],
            sorted(re.findall(r"(?<![A-Za-z0-9])[0-9]+(?:[.,][0-9]+)*", read(page))),
            [target for target in links(page) if not target.startswith("README")],
        )

    assert facts(CHINESE_README) == facts(README)


@pytest.mark.parametrize("module", PUBLIC)
def test_the_api_page_lists_every_export(module):
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    names = importlib.import_module(f"npu_emu{module}").__all__
    assert [name for name in names if not re.search(rf"[`.]{name}\b", page)] == []


def test_the_arguments_that_the_manual_names_exist():
    text = "".join(map(read, ENGLISH_PAGES))
    calls = re.findall(r"`(?:npu\.)?(\w+)\(([^`]*=[^`]*)\)`", text)
    listed = [(name, arguments) for name, arguments in calls if name in npu_emu.__all__]
    assert listed
    for name, arguments in listed:
        known = {*inspect.signature(getattr(npu_emu, name)).parameters}
        known |= AllKeywords.__annotations__.keys() if "options" in known else set()
        assert {*re.findall(r"(\w+)=", arguments)} <= known, name


@pytest.mark.slow
@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_notebook(path, tmp_path, request, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    if any("NPU_EMU_TEST_DATA" in cell.source for cell in notebook.cells):
        monkeypatch.setenv("NPU_EMU_TEST_DATA", str(request.getfixturevalue("test_data").resolve()))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any(cell.get("outputs") for cell in notebook.cells)
