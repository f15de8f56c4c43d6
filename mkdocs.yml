site_name: npu_emu
site_dir: build/site
strict: true
use_directory_urls: false  # so that it can be read from disk

theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from the network

extra_css: [site.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

hooks: [tools/site_pages.py]

markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            filters: ["!^_"]
            members_order: source
            separate_signature: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false

nav:
  - Start:
      - Overview: README.md
      - 简体中文: README.zh-CN.md
      - notebooks.md
  - Port a model: [porting.md, conversion.md, accuracy.md, aipp.md, dumps.md]
  - Write a kernel: [kernels.md, aicore.md, gradients.md, judging.md]
  - Try a tiling: [tiles.md, tiling.md, time.md, slicing.md]
  - Train and quantise: [training.md, running.md, int8.md]
  - The chip: [glossary.md, layouts.md, precision.md, steps.md, fusion.md, fidelity.md]
  - Operators: [calling.md, attention.md, extending.md, onnx.md, operators.md]
  - Reference:
      - cli.md
      - flags.md
      - api.md
      - Signatures:
          - api/npu_emu.md
          - api/ops.md
          - api/layout.md
          - api/slicing.md
          - api/tiling.md
          - api/aicore.md
          - api/aicore.language.md
          - api/instructions.md
          - api/frontend.md
          - api/plots.md
          - api/demo.md
          - api/backend.md
      - limits.md
      - performance.md
      - CHANGELOG.md
  - Development: [CONTRIBUTING.md, architecture.md]
