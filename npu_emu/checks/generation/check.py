"""`compare_generation`."""

from dataclasses import dataclass, replace

import numpy as np

from npu_emu._base.arguments import as_integer
from npu_emu._base.limits import GENERATED_TOKENS
from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy import Comparison, compare
from npu_emu.checks.accuracy.closeness import largest_tied_lead
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.accuracy.masks import is_masked
from npu_emu.checks.accuracy.paths import OutputPath
from npu_emu.checks.accuracy.verdict import Criterion
from npu_emu.checks.data.datasets import Sample
from npu_emu.checks.generation.decoder import Decoder, Feeds
from npu_emu.checks.generation.report import Generation, TokenStep
from npu_emu.errors import blame, require
from npu_emu.frontend.refusals import is_deploy_model
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler
from npu_emu.target.numerics.dtypes import FLOAT32

_LOGITS = Criterion(OutputPath())


def compare_generation(model: Model, inputs: Feeds, tokens: int = 32) -> Generation:
    """Decode greedily in the model's mode and in float32, and say whether the texts agree.

    Args:
        model: a decoder with `input_ids` and `logits`. Each input `past_key_values.*` is fed
            from the output `present.*`. With no such cache, each step reads the whole text.
        inputs: the tokens of one prompt, or inputs by name. `attention_mask`, `position_ids` and
            the cache may be left out. Any other input stays the same at every step.
        tokens: how many to generate. An end-of-text token does not stop it.

    Returns:
        A report with `ok`, `tokens`, `reference_tokens`, `first_difference`, `margin` and
        `first_bad`.

    Examples:
        This decoder has no cache, and always gives the token after the last one.

        >>> import onnx.parser, npu_emu as npu
        >>> network = onnx.parser.parse_model('''
        ...     <ir_version: 8, opset_import: ["": 17]>
        ...     count (int64[1, length] input_ids) => (float[1, length, 3] logits)
        ...     <float[3, 3] table = {0, 1, 0, 0, 0, 1, 1, 0, 0}>
        ...     { logits = Gather(table, input_ids) }
        ... ''')
        >>> report = npu.compare_generation(npu.load(network), [0], tokens=3)
        >>> report.ok, list(report.tokens)
        (True, [1, 2, 0])
    """
    experiment, count = Experiment(model), as_integer("tokens", tokens, 1)
    require(count <= GENERATED_TOKENS, f"at most {GENERATED_TOKENS:,} tokens are generated")
    decoder = Decoder(model.compiler.inputs, model.output_names)
    start = decoder.first(inputs)
    experiment.keep_weights()
    reference = _Text(experiment, decoder, experiment.references[FLOAT32], start)
    # The emulation also follows the reference's text, so that a near tie hides no later fault.
    follower = _Text(experiment, decoder, model.compiler, start)
    own: _Text | None = None
    steps: list[TokenStep] = []
    written: list[int] = []
    comparison = None
    for at in track(range(count), "Generating tokens", count):
        with blame(f"token {at}"):
            step = _judged(at, follower.logits(), reference.logits())
            written.append(int(own.logits().argmax()) if own else step.token)
        if step.fault and comparison is None:
            whole = decoder.extended(start, [earlier.reference_token for earlier in steps])
            comparison = _blame(model, reference.feeds, whole)
        steps.append(step)
        if own is None and step.token != step.reference_token:
            own = replace(follower)
        for text in reference, follower:
            text.append(step.reference_token)
        if own:
            own.append(written[-1])
    is_int8 = is_deploy_model(model.compiler.source.graph)
    return Generation(str(model.numerics), written, steps, comparison, is_int8)


@dataclass
class _Text:
    """One run of the decoder, with its own cache. A new length compiles only attention's nodes."""

    experiment: Experiment
    decoder: Decoder
    compiler: Compiler
    feeds: Feeds
    outputs: dict[str, np.ndarray] | None = None

    def logits(self) -> np.ndarray:
        """Those of the next token."""
        is_reference = self.compiler is not self.experiment.model.compiler
        sample = Sample(0, "", self.feeds)
        run = self.experiment.stepper(self.compiler, sample, checks_indices=is_reference)
        for _ in run.steps():
            pass
        self.outputs = run.outputs()
        logits = self.outputs["logits"]
        require(logits.ndim and logits.size, f"the logits have the shape {list(logits.shape)}")
        return logits.reshape(-1, logits.shape[-1])[-1].astype(np.float32)

    def append(self, token: int) -> None:
        assert self.outputs
        self.feeds = self.decoder.following(self.feeds, self.outputs, token)


@np.errstate(all="ignore")
def _judged(at: int, logits: np.ndarray, right: np.ndarray) -> TokenStep:
    require(right.max() < np.inf, "the reference's own logits hold inf or NaN; check the inputs")
    token, best = int(logits.argmax()), int(right.argmax())
    rival = right[token] if token != best else np.delete(right, best).max(initial=-np.inf)
    margin, spread = float(right[best] - rival), right[~is_masked(right)].std()
    ruling, metrics = _LOGITS.judge(logits, right, [])
    fault = f"the logits fail: {ruling.remark}" if not ruling.severity < 1 else ""
    if token != best and not (fault or margin < largest_tied_lead(spread)):
        fault = "that is no near tie"
    return TokenStep(at, token, best, margin, metrics.max_error if metrics else np.inf, fault)


def _blame(model: Model, at_step: Feeds, whole_text: Feeds) -> Comparison:
    """If the step is right on a right cache, the fault came through the cache of earlier ones."""
    comparison = compare(model, at_step)
    return comparison if comparison.first_bad else compare(model, whole_text)
