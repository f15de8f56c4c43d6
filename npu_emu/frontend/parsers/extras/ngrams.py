"""TfIdfVectorizer, on integer tokens."""

import itertools
from typing import Literal

import numpy as np

from npu_emu.compiler.graph import Value
from npu_emu.errors import require
from npu_emu.frontend.emitter import Emitter
from npu_emu.frontend.registry import parser
from npu_emu.frontend.schema import Floats, Ints
from npu_emu.ops import Mul
from npu_emu.ops.elementwise.arithmetic import Sign
from npu_emu.ops.extras.ngrams import NGramCounts


@parser("TfIdfVectorizer")
def tf_idf_vectorizer(
    node: Emitter,
    tokens: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: Literal["TF", "IDF", "TFIDF"],
    ngram_counts: Ints,
    ngram_indexes: Ints,
    pool_int64s: Ints,
    weights: Floats = (),
) -> Value:
    """`ngram_counts` says where in the pool the 1-grams start, then the 2-grams, and so on."""
    sections = enumerate(itertools.pairwise((*ngram_counts, len(pool_int64s))), 1)
    grams = [pool_int64s[at : at + n] for n, bounds in sections for at in range(*bounds, n)]
    require(min(ngram_indexes) >= 0, "ngram_indexes must not be negative")
    counted = {
        gram: column
        for gram, column in zip(grams, ngram_indexes, strict=True)
        if min_gram_length <= len(gram) <= max_gram_length
    }
    size = max(ngram_indexes) + 1
    y = node.emit(NGramCounts([*counted], [*counted.values()], size, max_skip_count), tokens)
    if mode == "IDF":
        y = node.emit(Sign(), y)
    if mode == "TF" or not weights:
        return y
    by_column = np.zeros(size, np.float32)
    by_column[list(ngram_indexes)] = weights
    return node.emit(Mul(), y, node.constant(by_column))
