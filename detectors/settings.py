"""The settings of the detectors."""

import hashlib
from collections import Counter
from importlib.metadata import version
from pathlib import Path

import msgspec

from detectors.actions import ActionSettings
from detectors.contracts.settings import Contract, Schema
from detectors.patterns import Pattern
from detectors.pricing import Price
from sidelong_common.settings import Duration, Settings
from trajectory.assembly.conventions import ReadingSettings
from trajectory.findings import Severity


class DetectorSettings(Settings, frozen=True):
    enabled: bool = True
    """Whether the detector runs."""
    severity: Severity | None = None
    """Replaces the severity of all its findings."""
    ignore_tools: tuple[str, ...] = ()
    """Globs of the tools that it does not report."""
    timeout: Duration = Duration(5)
    """The time limit for one session. Applies to custom detectors only."""


class DetectionSettings(Settings, frozen=True):
    """Top-level configuration keys."""

    reading: ReadingSettings = ReadingSettings()
    """How spans are read into sessions."""
    detectors: dict[str, DetectorSettings] = {}
    """Settings for each detector, by name."""
    actions: ActionSettings = ActionSettings()
    """Which tools write and read, where their names do not show it."""
    contracts: tuple[Contract, ...] = ()
    """Rules that sessions must satisfy."""
    prices: dict[str, Price] = {}
    """Model prices, by model name or glob. They replace the built-in prices."""
    not_secrets: tuple[str, ...] = ()
    """Names of `redaction.patterns` that `secret_leak` ignores."""
    detector_files: tuple[Path, ...] = ()
    """Python files that define custom detectors."""

    def __post_init__(self) -> None:
        for name, count in Counter(contract.name for contract in self.contracts).items():
            if count > 1:
                raise ValueError(f"contracts: {count} are called {name}; give each its own `name`")

    def compute_digest(self, *others: object) -> str:
        """Changes with Sidelong's version, these settings and `others`."""
        values = [[getattr(self, name) for name in DetectionSettings.__struct_fields__], *others]
        encoded = msgspec.json.encode(values, order="sorted", enc_hook=_encode_setting)
        return f"{version('sidelong')}-{hashlib.blake2b(encoded, digest_size=4).hexdigest()}"

    def list_selected_attributes(self) -> set[str]:
        """The attribute keys whose values the reader must keep in `Session.attributes`."""
        return set[str]().union(*(contract.list_selected_attributes() for contract in self.contracts))


def _encode_setting(value: object) -> object:
    """The msgspec `enc_hook` for custom setting types."""
    if isinstance(value, Pattern):
        return value.text
    return value.document if isinstance(value, Schema) else str(value)
