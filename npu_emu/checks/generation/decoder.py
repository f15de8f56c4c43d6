"""How a decoder is fed from step to step, going by the names that Optimum's exports use."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu.errors import require, require_known
from npu_emu.frontend.onnx_io.tensors import Declared
from npu_emu.runtime.inputs import by_name, conform
from npu_emu.target.numerics.dtypes import FLOAT32

Feeds = dict[str, Any]

_PAST = re.compile(r"past(_key_values)?(?=[._])")
_LENGTH_AXIS = -2


class Decoder:
    """A model with the input `input_ids` and the output `logits`.

    Attributes:
        cache: for each input of its KV cache, the output that holds its next value.
    """

    def __init__(self, inputs: Sequence[Declared], outputs: Sequence[str]) -> None:
        self._inputs = {entry.name: entry for entry in inputs}
        # A whole encoder and decoder in one file has the prompt in input_ids.
        self._ids = "decoder_input_ids" if "decoder_input_ids" in self._inputs else "input_ids"
        self._mask = self._ids.replace("input_ids", "attention_mask")
        require(
            self._ids in self._inputs and "logits" in outputs,
            "generation needs an input 'input_ids' and an output 'logits'; "
            f"the model has {', '.join(self._inputs)} and gives {', '.join(outputs[:4])}",
        )
        self.cache = {n: _PAST.sub("present", n, 1) for n in self._inputs if _PAST.match(n)}
        for past, present in self.cache.items():
            require(
                present in outputs or _is_encoders(past),
                f"the cache input {past!r} has no output {present!r} to take its next value from",
            )

    def first(self, given: Any) -> Feeds:
        """The inputs of the first step. The mask, the positions and an empty cache are implied."""
        feeds = dict(given) if isinstance(given, Mapping) else {self._ids: given}
        require_known("input", feeds, self._inputs)
        require(self._ids in feeds, f"give the prompt's tokens as the input {self._ids!r}")
        ids = feeds[self._ids] = self._prompt(feeds[self._ids])
        if feeds.keys().isdisjoint(self.cache):
            feeds |= {name: _empty(self._inputs[name]) for name in self.cache}
        past = self._cached_length(feeds)
        mask = np.asarray(feeds.get(self._mask, np.ones((1, past + ids.size), np.int64)))
        require(
            mask.shape == (1, past + ids.size),
            f"input {self._mask!r} has the shape {list(mask.shape)}, but must cover the "
            f"{past} cached tokens and the {ids.size} new ones",
        )
        implied = {
            self._mask: mask,
            "position_ids": np.maximum(np.cumsum(mask != 0, 1) - 1, 0)[:, past:],
            "token_type_ids": np.zeros_like(ids),
            "use_cache_branch": np.array([past > 0]),
        }
        for name in implied.keys() & self._inputs.keys() - feeds.keys():
            feeds[name] = implied[name].astype(self._inputs[name].dtype or implied[name].dtype)
        return {n: np.asarray(x) for n, x in by_name(list(self._inputs.values()), feeds).items()}

    def following(self, feeds: Feeds, outputs: Mapping[str, np.ndarray], token: int) -> Feeds:
        """The inputs of the next step. Without a cache, they hold the whole text again."""
        feeds = self.extended(feeds, [token])
        if not self.cache:
            return feeds
        feeds |= {name: feeds[name][..., -1:] for name in self._per_token(feeds)}
        for past, present in self.cache.items():
            # An encoder's keys are computed once, and later steps give placeholders.
            if not _is_encoders(past) or (present in outputs and not feeds[past].size):
                feeds[past] = conform("input", self._inputs[past], outputs[present])
        if "use_cache_branch" in feeds:
            feeds["use_cache_branch"] = np.ones_like(feeds["use_cache_branch"])
        return feeds

    def extended(self, feeds: Feeds, tokens: Sequence[int]) -> Feeds:
        """The inputs of the same step, had its text gone on with `tokens`."""
        steps = np.arange(1, len(tokens) + 1)
        tails = {self._ids: np.array(tokens), self._mask: np.ones_like(steps)}
        if "position_ids" in feeds:
            tails["position_ids"] = feeds["position_ids"][..., -1:] + steps
        if "token_type_ids" in self._per_token(feeds):
            tails["token_type_ids"] = feeds["token_type_ids"][..., -1:] + 0 * steps
        return feeds | {
            name: np.concatenate(
                [x, np.broadcast_to(tail, (*x.shape[:-1], len(tokens)))], -1
            ).astype(x.dtype)
            for name, tail in tails.items()
            if (x := feeds.get(name)) is not None
        }

    def _per_token(self, feeds: Feeds) -> list[str]:
        names = ("position_ids", "token_type_ids") if self._ids == "input_ids" else ()
        return [name for name in (self._ids, *names) if name in feeds]

    def _prompt(self, given: Any) -> np.ndarray:
        declared = Declared(self._ids, self._inputs[self._ids].dtype, None)
        ids = np.atleast_2d(conform("input", declared, given))
        require(
            ids.size and ids.shape == (1, ids.size),
            f"input {self._ids!r} must hold one prompt of one token or more, as (1, length); "
            f"it has the shape {list(ids.shape)}",
        )
        return ids

    def _cached_length(self, feeds: Feeds) -> int:
        lengths = {}
        for name in self.cache:
            require(name in feeds, f"the cache input {name!r} is missing; give all of them or none")
            past = conform("input", self._inputs[name], feeds[name])
            require(past.ndim >= 2, f"the cache input {name!r} has no axis for the length")
            if not _is_encoders(name):
                lengths[name] = past.shape[_LENGTH_AXIS]
        first = next(iter(lengths), "")
        for name, length in lengths.items():
            require(
                length == lengths[first],
                f"the cache input {name!r} holds {length} tokens, but {first!r} {lengths[first]}",
            )
        return lengths.get(first, 0)


def _is_encoders(name: str) -> bool:
    return ".encoder." in name


def _empty(declared: Declared) -> np.ndarray:
    """A cache of no tokens, whose only other free axis is that of the batch."""
    dims = list(declared.shape or ())
    free = [axis - len(dims) for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    require(
        _LENGTH_AXIS in free and len(free) <= 2,
        f"the shape of an empty cache input {declared.name!r} cannot be told from {declared}; "
        "give the cache, or bind all its axes but the length with --input_shape",
    )
    shape = [dim if isinstance(dim, int) else 1 for dim in dims]
    shape[_LENGTH_AXIS] = 0
    return np.zeros(shape, declared.dtype or FLOAT32)
