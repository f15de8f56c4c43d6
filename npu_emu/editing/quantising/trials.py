"""Copies of a float model with some layers in int8, written to be tried."""

import gc
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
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

_TRIAL = OutputFiles(Path("trial.onnx"))


@dataclass(frozen=True)
class Trials:
    """`new_draft` gives a fresh draft of a model, with its layers. Files go into `scratch`."""

    model: ModelLike
    new_draft: Callable[[ModelLike], tuple[Draft, Mapping[str, Layer]]]
    options: Options
    scratch: Path

    def written(self, settings: Settings, output: Path, as_qdq: bool = False) -> Path:
        """A file that is ready to be published as `output`."""
        draft = self._edited(self.model, settings, as_qdq)
        return OutputFiles(output).write_trial(draft, self.scratch)

    def deployed(self, settings: Settings) -> Model:
        """On the chip. With no settings it is the float model."""
        path = _TRIAL.write_trial(self._edited(self._mapped, settings), self.scratch)
        model = self.on_chip(path)
        shutil.rmtree(path.parent)
        return model

    @cached_property
    def _mapped(self) -> Path:
        """The float model with its weights in a side file, which a draft maps and never copies."""
        return _TRIAL.write_trial(self.new_draft(self.model)[0], self.scratch, split=True)

    def _edited(self, model: ModelLike, settings: Settings, as_qdq: bool = False) -> Draft:
        gc.collect()  # Drafts and models hold cycles, and each has a copy of the weights.
        draft, layers = self.new_draft(model)
        write_layers(draft, layers, settings, as_qdq)
        remove_leftovers(draft)
        return draft

    def on_chip(self, model: ModelLike) -> Model:
        gc.collect()
        with muted():
            return load_with(model, self.options.whole())
