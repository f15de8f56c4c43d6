"""Copies of a float model with some layers in int8, written to be tried."""

import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from npu_emu.editing.drafting.draft import Draft
from npu_emu.editing.drafting.files import OutputFiles
from npu_emu.editing.drafting.housekeeping import remove_leftovers
from npu_emu.editing.int8.layers import Layer
from npu_emu.editing.quantising.deploy import Settings, write_layers
from npu_emu.errors import muted
from npu_emu.frontend.onnx_io.file import ModelLike
from npu_emu.frontend.options import Options
from npu_emu.runtime import Model
from npu_emu.runtime.loading import load_with


@dataclass(frozen=True)
class Trials:
    """`new_draft` gives a fresh draft of `model`, with its layers. Files go into `scratch`."""

    model: ModelLike
    new_draft: Callable[[], tuple[Draft, Mapping[str, Layer]]]
    options: Options
    scratch: Path

    def written(self, settings: Settings, output: Path, as_qdq: bool = False) -> Path:
        """A file that is ready to be published as `output`."""
        draft, layers = self.new_draft()
        write_layers(draft, layers, settings, as_qdq)
        remove_leftovers(draft)
        return OutputFiles(output).write_trial(draft, self.scratch)

    def deployed(self, settings: Settings) -> Model:
        """On the chip. With no settings it is the float model."""
        if not settings:
            return self.on_chip(self.model)
        model = self.on_chip(path := self.written(settings, Path("trial.onnx")))
        shutil.rmtree(path.parent)
        return model

    def on_chip(self, model: ModelLike) -> Model:
        with muted():
            return load_with(model, self.options.whole())
