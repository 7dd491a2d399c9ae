"""Loads the built-in detectors, and custom ones from entry points and `detector_files`."""

import importlib.util
import pkgutil
import sys
import traceback
from dataclasses import replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path

from detectors import rules
from detectors.detector import Detector
from detectors.settings import DetectionSettings

ENTRY_POINT_GROUP = "sidelong.detectors"

# Not reserved in the first release, so a custom detector may have one of these names. It replaces the built-in one.
_REPLACEABLE_NAMES = {
    "duplicate_action",
    "gave_up",
    "negative_feedback",
    "risky_action",
    "ungrounded_fact",
    "unhappy_user",
}


def load_built_in_detectors() -> list[Detector]:
    names = sorted(module.name for module in pkgutil.iter_modules(rules.__path__))
    return [getattr(importlib.import_module(f"{rules.__name__}.{name}"), name) for name in names]


def load_detectors(settings: DetectionSettings) -> list[Detector]:
    """Executes the custom detectors' modules, and normalizes the keys of `settings.detectors`.

    Returns the detectors in execution order. Raises ValueError if one cannot be loaded, or a key names none.
    """
    detectors = {detector.name: detector for detector in load_built_in_detectors()}
    paths = settings.detector_files
    from_files = [(f"detector_files: {path}", detector) for path in paths for detector in _load_file(path.absolute())]
    for source, detector in [*_load_entry_points(), *from_files]:
        existing = detectors.get(detector.name)
        if existing and (existing.is_custom or existing.name not in _REPLACEABLE_NAMES):
            raise ValueError(f"{source}: there is already a detector named {detector.name}")
        detectors[detector.name] = replace(detector, is_custom=True)
    _normalize_detector_keys(settings, sorted(detectors))
    # Contracts run last, because `where.finding` reads the other detectors' findings.
    return sorted(detectors.values(), key=lambda detector: detector.name == "contract")


def _normalize_detector_keys(settings: DetectionSettings, names: list[str]) -> None:
    canonical_names = {name.casefold(): name for name in names}
    for key in settings.detectors.keys() - names:
        if (name := canonical_names.get(key.casefold())) is None:
            raise ValueError(f"detectors.{key}: no such detector; there are {', '.join(names)}")
        if name in settings.detectors:
            raise ValueError(f"detectors.{key}: duplicates the key detectors.{name}")
        settings.detectors[name] = settings.detectors.pop(key)


@cache
def _load_entry_points() -> list[tuple[str, Detector]]:
    detectors = []
    for entry_point in entry_points(group=ENTRY_POINT_GROUP):
        source = f"the {ENTRY_POINT_GROUP} entry point {entry_point.name} = {entry_point.value}"
        try:
            detector = entry_point.load()
        except (Exception, SystemExit) as error:
            raise ValueError(f"{source}: {type(error).__name__}: {error}") from error
        if not isinstance(detector, Detector):
            raise ValueError(f'{source}: expected a function under @detector("warn")')
        detectors.append((source, detector))
    return detectors


@cache
def _load_file(path: Path) -> list[Detector]:
    source = f"detector_files: {path}"
    spec = importlib.util.spec_from_file_location(f"sidelong_detectors_{path.stem}", path)
    if spec is None or spec.loader is None or not path.is_file():
        raise ValueError(f"{source}: expected a .py file that exists")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        line = f"line {frames[-1].lineno}: " if frames else ""
        raise ValueError(f"{source}: {line}{type(error).__name__}: {error}") from error
    detectors = (value for value in vars(module).values() if isinstance(value, Detector))
    if not (defined_here := list(dict.fromkeys(d for d in detectors if d.detect.__module__ == spec.name))):
        raise ValueError(f'{source}: has no function under @detector("warn")')
    return defined_here
