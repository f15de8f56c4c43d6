"""Every export has a docstring in the form that the reference needs, and its examples run."""

import doctest
import importlib
import inspect
import re

import pytest

from tests.test_docs import PUBLIC

MODULES = [importlib.import_module(f"npu_emu{name}") for name in (*PUBLIC, ".backend")]
EXPORTS = {
    export: f"{module.__name__}.{name}"
    for module in reversed(MODULES)  # A name that two modules export goes by the first.
    for name in module.__all__
    if callable(export := getattr(module, name))
}
TOP_LEVEL_FUNCTIONS = [
    export
    for export, name in EXPORTS.items()
    if inspect.isfunction(export) and name.count(".") == 1
]


def each(exports):
    return pytest.mark.parametrize("export", list(exports), ids=EXPORTS.get)


def docstring(export):
    """Its own, since `inspect.getdoc` would fall back on that of a base class."""
    return inspect.cleandoc(export.__doc__ or "")


def entries(export, section):
    """What stands before the colon of each entry in a section such as "Args"."""
    found = re.search(rf"^{section}:\n((?: .*\n?)+)", docstring(export), re.M)
    return [
        line.split(":")[0] for line in re.findall(r"^ {4}(\S.*)", found[1] if found else "", re.M)
    ]


def parameters(export):
    starred = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    found = inspect.signature(export).parameters.values()
    return [starred.get(parameter.kind, "") + parameter.name for parameter in found]


def examples(export):
    return doctest.DocTestParser().get_doctest(docstring(export), {}, EXPORTS[export], None, None)


def test_each_docstring_opens_with_a_line_of_sentences():
    summaries = {name: docstring(export).split("\n\n")[0] for export, name in EXPORTS.items()}
    assert [name for name, text in summaries.items() if not re.fullmatch(r"[A-Z`].*\.", text)] == []


def test_each_method_and_property_of_a_class_that_is_no_operator_has_a_docstring():
    members = [
        (f"{name}.{key}", getattr(export, key))
        for export, name in EXPORTS.items()
        if inspect.isclass(export) and ".ops." not in name
        for key, member in vars(export).items()
        if key[0] != "_" and (inspect.isroutine(member) or isinstance(member, property))
    ]
    assert members
    assert [name for name, member in members if not inspect.getdoc(member)] == []


def test_each_entry_of_args_is_one_parameter():
    strays = [
        (name, entry)
        for export, name in EXPORTS.items()
        for entry in entries(export, "Args")
        if entry not in parameters(export)
    ]
    assert strays == []


def test_each_entry_of_attributes_is_one_name():
    named = [(name, e) for export, name in EXPORTS.items() for e in entries(export, "Attributes")]
    assert named
    assert [(name, entry) for name, entry in named if not entry.isidentifier()] == []


@each(TOP_LEVEL_FUNCTIONS)
def test_a_top_level_function_has_an_example_and_describes_each_parameter(export):
    assert examples(export).examples
    assert entries(export, "Args") == parameters(export)


@pytest.mark.slow
@each(export for export in EXPORTS if examples(export).examples)
def test_example(export, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = []
    failed, _ = doctest.DocTestRunner(verbose=False).run(examples(export), out=printed.append)
    assert not failed, "".join(printed)
