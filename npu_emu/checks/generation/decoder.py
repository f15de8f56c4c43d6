"""How a decoder is fed from step to step, going by the names that Optimum's exports use."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from npu_emu.errors import NpuEmuError, require, require_known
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
        feeds = self._given(given)
        ids = feeds[self._ids]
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
        return self._completed(feeds, implied)

    def later_prompt(self, given: Any, tokens: int) -> list[int]:
        """The tokens of the prompt that the first step leaves, if `tokens` more are to follow."""
        return []

    def _given(self, given: Any) -> Feeds:
        feeds = dict(given) if isinstance(given, Mapping) else {self._ids: given}
        if self._ids not in feeds and "decoder_input_ids" in feeds:
            feeds[self._ids] = feeds.pop("decoder_input_ids")
        require_known("input", feeds, self._inputs)
        require(self._ids in feeds, f"give the prompt's tokens as the input {self._ids!r}")
        return feeds | {self._ids: self._prompt(feeds[self._ids])}

    def _completed(self, feeds: Feeds, implied: Mapping[str, np.ndarray]) -> Feeds:
        for name in implied.keys() & self._inputs.keys() - feeds.keys():
            feeds[name] = implied[name].astype(self._inputs[name].dtype or implied[name].dtype)
        return {n: np.asarray(x) for n, x in by_name(list(self._inputs.values()), feeds).items()}

    def following(self, feeds: Feeds, outputs: Mapping[str, np.ndarray], token: int) -> Feeds:
        """The inputs of the next step. Without a cache, they hold the whole text again."""
        feeds = self.extended(feeds, [token])
        if not self.cache:
            return feeds
        feeds |= {name: feeds[name][..., -1:] for name in self._per_token(feeds)}
        return self._with_next_cache(feeds, outputs)

    def _with_next_cache(self, feeds: Feeds, outputs: Mapping[str, np.ndarray]) -> Feeds:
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


class FixedDecoder(Decoder):
    """One whose cache has a fixed number of slots, as ATC needs it. It reads one token a step.

    Either the model writes each token into the slot of its position, and its mask covers the
    cache. Or it puts the token after the cache, and its mask covers both. Then the newest tokens
    lie at the cache's end, whether it gives back all of them, as many as fit, or only the new one.
    """

    def __init__(self, inputs: Sequence[Declared], outputs: Sequence[str]) -> None:
        super().__init__(inputs, outputs)
        self._own = [name for name in self.cache if not _is_encoders(name)]
        self._slots = _fixed_length(self._inputs[self._own[0]]) or 0
        mask, ids = self._inputs.get(self._mask), self._inputs[self._ids]
        self._is_in_place = mask is None or "cache_position" in self._inputs
        self._is_in_place |= bool(mask and mask.shape and mask.shape[-1] == self._slots)
        require(
            not (ids.shape and isinstance(ids.shape[-1], int) and ids.shape[-1] > 1),
            f"with a cache of fixed size, a step reads one token, but input {self._ids!r} is {ids}",
        )

    def first(self, given: Any) -> Feeds:
        feeds = self._given(given)
        counted = self._step(0)
        for name in feeds.keys() & {*self._own, *counted}:
            raise NpuEmuError(
                f"a cache of fixed size starts empty, so leave out the input {name!r}"
            )
        feeds[self._ids] = feeds[self._ids][:, :1]
        feeds |= {n: _empty(self._inputs[n]) for n in self.cache if n not in feeds}
        implied = {"token_type_ids": np.zeros((1, 1), int), "use_cache_branch": np.array([True])}
        return self._completed(feeds, counted | implied)

    def later_prompt(self, given: Any, tokens: int) -> list[int]:
        _, *rest = self._given(given)[self._ids].ravel().tolist()
        room = self._slots + (not self._is_in_place) - len(rest)
        require(
            tokens <= room,
            f"the cache has {self._slots} slots, so {max(room, 0)} tokens fit after this prompt",
        )
        return rest

    def following(self, feeds: Feeds, outputs: Mapping[str, np.ndarray], token: int) -> Feeds:
        position, outputs = self._position(feeds) + 1, dict(outputs)
        for past in self._own:
            present = outputs[self.cache[past]]
            if self._is_in_place:
                require(
                    present.shape == feeds[past].shape,
                    f"output {self.cache[past]!r} has another length than its cache, so the model "
                    f"needs an input {self._mask!r} that covers the cache and the new token",
                )
            both = np.concatenate([feeds[past], present], _LENGTH_AXIS)
            outputs[self.cache[past]] = both[..., -self._slots :, :]
        changed = {self._ids: np.array([[token]]), **self._step(position)}
        changed = {n: x.astype(feeds[n].dtype) for n, x in changed.items() if n in feeds}
        return self._with_next_cache(feeds | changed, outputs)

    def _position(self, feeds: Feeds) -> int:
        if self._mask in feeds:
            return int(np.count_nonzero(feeds[self._mask])) - 1
        name = next((name for name in ("cache_position", "position_ids") if name in feeds), "")
        require(name, f"a cache of fixed size needs an input {self._mask!r} or 'position_ids'")
        return int(feeds[name].item())

    def _step(self, position: int) -> dict[str, np.ndarray]:
        mask = np.arange(self._slots + (not self._is_in_place))[None] <= position
        return {
            self._mask: mask if self._is_in_place else mask[:, ::-1],
            "position_ids": np.array([[position]]),
            "cache_position": np.array([position]),
        }


def decoder_for(inputs: Sequence[Declared], outputs: Sequence[str]) -> Decoder:
    caches = (x for x in inputs if _PAST.match(x.name) and not _is_encoders(x.name))
    return (FixedDecoder if any(map(_fixed_length, caches)) else Decoder)(inputs, outputs)


def _fixed_length(cache: Declared) -> int | None:
    length = cache.shape[_LENGTH_AXIS] if cache.shape and len(cache.shape) >= 2 else None
    return length if isinstance(length, int) else None


def _is_encoders(name: str) -> bool:
    return ".encoder." in name


def _empty(declared: Declared) -> np.ndarray:
    """A cache of no tokens, whose only free axes are those of the length and the batch."""
    dims = list(declared.shape or ())
    free = [axis - len(dims) for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    require(
        len(dims) >= 2
        and len({*free} - {_LENGTH_AXIS}) <= 1
        and (_LENGTH_AXIS in free or not _is_encoders(declared.name)),
        f"the shape of an empty cache input {declared.name!r} cannot be told from {declared}; "
        "give the cache, or bind all its axes but the length with --input_shape",
    )
    shape = [dim if isinstance(dim, int) else 1 for dim in dims]
    shape[_LENGTH_AXIS] = _fixed_length(declared) or 0
    return np.zeros(shape, declared.dtype or FLOAT32)
