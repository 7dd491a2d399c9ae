import re
from dataclasses import replace
from typing import get_args

import pytest

from detectors import reference
from detectors.detector import Context
from testkit.paths import ROOT
from trajectory import findings, messages, model
from trajectory.findings import Category, Layer

DOCS = ROOT / "docs"
INTERNAL_ATTRIBUTES = {
    "Session": {"traces", "has_earlier_totals"},
    "ModelCall": {"prompt", "call_count"},
    "Finding": {"issue_id", "first_occurred_at", "occurred_at", "error_signature"},
}


def test_the_page_is_up_to_date():
    hint = "run: uv run python -m detectors.reference > docs/detectors.md"
    assert (DOCS / "detectors.md").read_text() == reference.render_reference(), hint


def test_a_detector_must_be_documented(monkeypatch):
    undocumented = replace(reference.load_built_in_detectors()[0], name="silent", detect=lambda session, context: [])
    monkeypatch.setattr(reference, "load_built_in_detectors", lambda: [undocumented])
    with pytest.raises(ValueError, match="silent needs a docstring"):
        reference.render_reference()


def test_every_category_and_layer_is_documented():
    assert {*get_args(Category), *get_args(Layer)} <= set(re.findall(r"`(\w+)`", (DOCS / "detectors.md").read_text()))


def read_documented_api():
    attributes = {}
    page = (DOCS / "custom-detectors.md").read_text()
    for class_name, cell in re.findall(r"^\| (?:`(\w+)` )?\| (`[^|]+)\|", page, re.MULTILINE):
        attributes.setdefault(class_name or list(attributes)[-1], set()).update(re.findall(r"\w+", cell))
    return attributes


def test_api_reference_matches_model():
    documented = read_documented_api()
    assert documented.pop("Context") <= set(dir(Context))
    steps = {step.__name__ for step in model.Step.__subclasses__() if step.__module__ == model.__name__}
    assert {"Session", "Finding", *steps} <= documented.keys()
    for name, attributes in documented.items():
        api_class = (vars(model) | vars(messages) | vars(findings))[name]
        members = (key for key, value in vars(api_class).items() if not key.startswith("_") and not callable(value))
        assert attributes == set(members) - INTERNAL_ATTRIBUTES.get(name, set()), name
