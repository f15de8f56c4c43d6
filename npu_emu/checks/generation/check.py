"""`compare_generation`."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from npu_emu._base.arguments import as_integer
from npu_emu._base.limits import GENERATED_TOKENS
from npu_emu._base.reporting.progress import track
from npu_emu.checks.accuracy import Comparison, compare
from npu_emu.checks.accuracy.experiment import Experiment
from npu_emu.checks.accuracy.judge.verdict import deviation, metrics_of
from npu_emu.checks.data.datasets import Sample
from npu_emu.checks.generation.decoder import Decoder, Feeds, FixedDecoder, decoder_for
from npu_emu.checks.generation.report import Generation, TokenStep
from npu_emu.errors import blame, require
from npu_emu.frontend.refusals import is_deploy_model
from npu_emu.runtime import Model
from npu_emu.runtime.compiler import Compiler
from npu_emu.target.numerics.dtypes import FLOAT32

_ENCODED, _ENCODERS_MASK = "encoder_hidden_states", "encoder_attention_mask"


def compare_generation(
    model: Model,
    inputs: Feeds,
    tokens: int = 32,
    *,
    end_token: int | Sequence[int] = (),
    encoder: Model | None = None,
) -> Generation:
    """Decode greedily in the model's mode and in float32, and say whether the texts agree.

    Args:
        model: a decoder with `input_ids` and `logits`. Each input `past_key_values.*` is fed
            from the output `present.*`. The cache may grow, or have a fixed size. With none, each
            step reads the whole text.
        inputs: the tokens of one prompt, or inputs by name. `attention_mask`, `position_ids` and
            the cache may be left out. Any other input stays the same at every step.
        tokens: how many to generate at most.
        end_token: a token, or several, after which a text ends.
        encoder: a model whose first output the decoder reads as `encoder_hidden_states`, in each
            precision. `inputs` then has its inputs too, and the decoder's first tokens as
            `decoder_input_ids`.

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
    several = end_token if isinstance(end_token, Iterable) else [end_token]
    ends = {as_integer("end_token", token, 0) for token in several}
    decoder = decoder_for(model.compiler.inputs, model.output_names)
    source, right, emulated = _encoded(encoder, model, inputs) if encoder else ({}, inputs, inputs)
    rest = decoder.later_prompt(right, count)
    experiment.keep_weights()
    start = _Text(experiment, decoder, experiment.references[FLOAT32], decoder.first(right))
    reference = start.after(rest)
    # The emulation also follows the reference's text, so that a near tie hides no later fault.
    follower = _Text(experiment, decoder, model.compiler, decoder.first(emulated)).after(rest)
    own: _Text | None = None
    steps: list[TokenStep] = []
    written: list[int] = []
    comparison = None
    for at in track(range(count), "Generating tokens", count):
        is_writing = ends.isdisjoint(written[-1:])
        is_judging = not (steps and steps[-1].reference_token in ends)
        if not (is_writing or is_judging):
            break
        with blame(f"token {at}"):
            if is_judging:
                steps.append(_judged(at, follower.logits(), reference.logits()))
            if is_writing:
                written.append(int(own.logits().argmax()) if own else steps[-1].token)
        if own is None and written[-1] != steps[-1].reference_token:
            own = replace(follower)
        if own and is_writing:
            own.append(written[-1])
        if is_judging:
            if steps[-1].fault and comparison is None:
                text = [*rest, *(earlier.reference_token for earlier in steps[:-1])]
                suspects = [(model, reference.feeds), (model, start.steps_of(text))]
                comparison = _blame([*suspects, *([(encoder, source)] if encoder else [])])
            for each in reference, follower:
                each.append(steps[-1].reference_token)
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
        self.outputs = run.finish()
        logits = self.outputs["logits"]
        require(logits.ndim and logits.size, f"the logits have the shape {list(logits.shape)}")
        return logits.reshape(-1, logits.shape[-1])[-1].astype(np.float32)

    def append(self, token: int) -> None:
        assert self.outputs
        self.feeds = self.decoder.following(self.feeds, self.outputs, token)

    def after(self, tokens: Sequence[int]) -> "_Text":
        text = replace(self)
        for token in tokens:
            text.logits()
            text.append(token)
        return text

    def steps_of(self, tokens: Sequence[int]) -> Iterator[Feeds]:
        """Samples that cover the text so far: one, if a step can read it whole."""
        if not isinstance(self.decoder, FixedDecoder):
            yield self.decoder.extended(self.feeds, tokens)
            return
        text = self
        for token in tokens:
            yield text.feeds
            text = text.after([token])
        yield text.feeds


def _encoded(encoder: Model, model: Model, inputs: Any) -> tuple[Feeds, Feeds, Feeds]:
    """The encoder's inputs, and the decoder's with its output in float32 and on the chip."""
    experiment = Experiment(encoder)
    require(_ENCODED in model.input_names, f"the decoder has no input {_ENCODED!r} for an encoder")
    require(isinstance(inputs, Mapping), "with an encoder, give the inputs by name")
    require(_ENCODED not in inputs, f"the encoder gives {_ENCODED!r}, so leave that input out")
    source = {name: x for name, x in inputs.items() if name in encoder.input_names}
    rest = {name: x for name, x in inputs.items() if name not in source}
    require(
        rest.keys() & {"input_ids", "decoder_input_ids"},
        "give the decoder's first tokens as the input 'decoder_input_ids'",
    )
    if "attention_mask" in encoder.input_names and "input_ids" in source:
        source.setdefault("attention_mask", np.ones_like(source["input_ids"]))
    with blame("the encoder"):
        runs = Model(experiment.references[FLOAT32])(source), encoder(source)
    right, emulated = (outputs[encoder.output_names[0]] for outputs in runs)
    if _ENCODERS_MASK in model.input_names:
        rest.setdefault(_ENCODERS_MASK, source.get("attention_mask", np.ones(right.shape[:2], int)))
    return source, rest | {_ENCODED: right}, rest | {_ENCODED: emulated}


@np.errstate(all="ignore")
def _judged(at: int, logits: np.ndarray, right: np.ndarray) -> TokenStep:
    require(right.max() < np.inf, "the reference's own logits hold inf or NaN; check the inputs")
    token, best = int(logits.argmax()), int(right.argmax())
    rival = right[token] if token != best else np.delete(right, best).max(initial=-np.inf)
    # Of single logits, only the winner decides.
    found = deviation(logits, right, beyond_noise=np.zeros_like)
    fault = f"the logits fail: {found.remark}" if not found.severity < 1 else ""
    metrics = metrics_of(logits, right)
    error = metrics.max_error if metrics else np.inf
    return TokenStep(at, token, best, float(right[best] - rival), error, fault)


def _blame(suspects: Sequence[tuple[Model, Any]]) -> Comparison:
    """If the step is right on a right cache, the fault came through the cache, or the encoder."""
    for model, inputs in suspects:
        if (comparison := compare(model, inputs)).first_bad:
            break
    return comparison
