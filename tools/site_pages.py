"""MkDocs hooks that add the pages which docs/ lacks: the READMEs, the signatures and the flags."""

import importlib
import inspect
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

from npu_emu.cli.app import COMMANDS, build_app

ROOT = Path(__file__).parents[1]
ROOT_PAGES = ("README.md", "README.zh-CN.md", "CONTRIBUTING.md", "CHANGELOG.md")
MODULES = (
    "ops",
    "layout",
    "slicing",
    "tiling",
    "aicore",
    "aicore.language",
    "instructions",
    "frontend",
    "plots",
    "demo",
)


def signatures_page(module_name: str) -> str:
    """One mkdocstrings directive for each export."""
    module = importlib.import_module(module_name)
    names = (name for name in module.__all__ if not inspect.ismodule(getattr(module, name)))
    return "\n\n".join([f"# {module_name}", *(f"::: {module_name}.{name}" for name in names)])


def flags_page() -> str:
    app = build_app()
    sections = (
        app[name].generate_docs(heading_level=2, usage_name=f"npu-emu {name}") for name in COMMANDS
    )
    text = "\n\n".join(["# Flags", "Every flag takes hyphens as well as underscores.", *sections])
    # cyclopts writes hyphens, and a flag to empty each list. The manual spells flags as ATC does.
    text = re.sub(r", --empty-[\w-]+", "", text)
    return re.sub(r"(?<=--)\w[\w-]+", lambda flag: flag[0].replace("-", "_"), text)


def notebooks_page(paths: list[Path]) -> str:
    links = "\n".join(f"- [{path.name}](notebooks/{path.name})" for path in paths)
    return f"# Notebooks\n\nDownload one, or open them all with `make notebooks`.\n\n{links}"


def on_files(files: Files, config: MkDocsConfig) -> Files:
    notebooks = sorted(ROOT.glob("notebooks/*.ipynb"))
    pages = {
        **{name: (ROOT / name).read_text(encoding="utf-8") for name in ROOT_PAGES},
        **{f"api/{name}.md": signatures_page(f"npu_emu.{name}") for name in MODULES},
        "api/npu_emu.md": signatures_page("npu_emu"),
        "api/backend.md": "# npu_emu.backend\n\n::: npu_emu.backend",
        "flags.md": flags_page(),
        "notebooks.md": notebooks_page(notebooks),
    }
    for name, text in pages.items():
        files.append(File.generated(config, name, content=text))
    for path in notebooks:
        files.append(File.generated(config, f"notebooks/{path.name}", abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, **_: object) -> str:
    """The site has the repository's root and docs/ in one folder, so links between them change."""
    return re.sub(r"\]\((?:docs|\.\.)/", "](", markdown).replace("](notebooks)", "](notebooks.md)")
