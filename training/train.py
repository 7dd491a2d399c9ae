"""Trains the weights: `uv run --group training python -m training.train [MODEL ...] [--validate]`."""

import argparse
import zlib

import msgspec

from detectors.text import features
from detectors.text.classifier import WEIGHTS_DIRECTORY, Classifier, Weights
from training.evidence import train_evidence_models
from training.examples import Example, compute_digest, extract_features, list_models, load_examples
from training.linear import FeatureMatrix

INVERSE_REGULARIZATION = 10


def train_model(examples: list[Example]) -> Weights:
    # Every word is kept, since the language check reads the vocabulary from the weights.
    words = {token for example in examples for token in example.tokens if not features.is_cjk(token)}
    matrix = FeatureMatrix([extract_features(e.tokens) for e in examples], frozenset(map(features.hash_word, words)))
    labels = {
        label: {index: example.label == label for index, example in enumerate(examples)}
        for label in sorted({example.label for example in examples})
    }
    tags = {
        tag: {index: tag in example.tags for index, example in enumerate(examples) if example.tags}
        for tag in sorted({tag for example in examples for tag in example.tags})
    }
    return matrix.fit_weights(compute_digest(examples), labels, tags, INVERSE_REGULARIZATION)


def validate_model(examples: list[Example]) -> str:
    """Trains on nine examples in ten and scores the tenth."""
    classifier = Classifier(train_model([example for index, example in enumerate(examples) if index % 10]))
    results = [(example, classifier.predict_tokens(example.tokens)) for example in examples[::10]]
    labels = [example.label == prediction.label for example, prediction in results]
    tags = [example.tags == prediction.tags for example, prediction in results if example.tags]
    return f"{sum(labels)} of {len(labels)} labels and {sum(tags)} of {len(tags)} tag sets are correct"


def write_weights(name: str, weights: msgspec.Struct) -> None:
    content = zlib.compress(msgspec.msgpack.encode(weights))
    (WEIGHTS_DIRECTORY / f"{name}.bin").write_bytes(content)
    print(f"{name}: {len(content)} bytes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=[*list_models(), "evidence"], help="a corpus, or `evidence`")
    parser.add_argument("--validate", action="store_true", help="report a corpus's held-out accuracy and write nothing")
    options = parser.parse_args()
    for model in options.models:
        if model == "evidence" and not options.validate:
            for name, weights in train_evidence_models():
                write_weights(name, weights)
        elif model != "evidence" and options.validate:
            print(f"{model}: {validate_model(load_examples(model))}")
        elif model != "evidence":
            write_weights(model, train_model(load_examples(model)))


if __name__ == "__main__":
    main()
