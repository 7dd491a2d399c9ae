"""Reads a model's corpus: text files in which `# LABEL TAG,TAG` heads the examples below it, one a line."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from detectors.text import features

CORPUS_DIRECTORY = Path(__file__).with_name("corpus")
_TOKENIZERS = {"results": features.tokenize_result, "tools": features.tokenize_name}

FeatureVectors = tuple[dict[int, float], dict[int, float]]
"""The values of the word features and of the pair features, by hash."""


class Example(NamedTuple):
    tokens: tuple[str, ...]
    label: str
    tags: frozenset[str]
    """Empty if the header has none. Such an example trains the labels only."""


def list_models() -> list[str]:
    """The `results` corpus is only a part of its model's examples, so it is trained with `evidence`."""
    return sorted(path.name for path in CORPUS_DIRECTORY.iterdir() if path.is_dir() and path.name != "results")


def load_examples(model: str) -> list[Example]:
    examples = []
    for path in sorted((CORPUS_DIRECTORY / model).glob("*.txt")):
        label, tags = "", ""
        for line in filter(None, path.read_text(encoding="utf-8").splitlines()):
            if line.startswith("# "):
                label, _, tags = line[2:].partition(" ")
            elif not label:
                raise ValueError(f"{path} must start with a header such as '# completed send', not {line!r}")
            else:
                tokens = tuple(tokenize_example(model, line))
                examples.append(Example(tokens, label, frozenset(filter(None, tags.split(",")))))
    return examples


def tokenize_example(model: str, text: str) -> list[str]:
    """Tool results and tool names are tokenized as the detectors do it."""
    return _TOKENIZERS.get(model, features.tokenize)(text.replace("\\n", "\n"))


def extract_features(tokens: Sequence[str], patterns: Sequence[int] = ()) -> FeatureVectors:
    words, pairs = defaultdict[int, float](float), defaultdict[int, float](float)
    norm = features.PATTERN_NORM if patterns else features.compute_norm(tokens)
    for token in tokens:
        words[features.hash_word(token)] += features.WORD_WEIGHT / norm
        hashes, value = features.hash_ngrams(token)
        for key in hashes:
            words[key] += value / norm
    for key in (*features.hash_pairs(tokens), *patterns):
        pairs[key] += features.WORD_WEIGHT / norm
    return words, pairs


def compute_digest(examples: list[Example]) -> str:
    """Covers the features of a sample too, so that a change to the feature extraction changes it."""
    content = [(tokens, label, sorted(tags)) for tokens, label, tags in examples]
    sample = [[list(values) for values in extract_features(example.tokens)] for example in examples[::50]]
    return hashlib.sha256(ascii((content, sample)).encode()).hexdigest()
