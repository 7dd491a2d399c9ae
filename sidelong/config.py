"""The top-level configuration. Each package declares its own section."""

from pathlib import Path
from typing import Annotated

import msgspec

from collector.evaluation.retention.settings import RetentionSettings
from collector.exporters.endpoint import validate_unique_names
from collector.exporters.forwarding.settings import ForwardSettings
from collector.exporters.prometheus.labels import validate_label_names
from collector.exporters.webhooks.settings import WebhookSettings
from collector.ingest.filter import FilterSettings
from collector.ingest.receivers.settings import ReceiverSettings
from collector.ingest.redaction.settings import RedactionSettings
from detectors.registry import load_detectors
from scoring.settings import ScoringSettings
from sidelong.addresses import Address, is_loopback
from sidelong.gate.settings import GateSettings
from sidelong_common.errors import UsageError
from sidelong_common.settings import Duration, Secret
from trajectory.findings import FAILED_SCORE
from trajectory.selector import matches_any_name


class Config(ScoringSettings, frozen=True):
    db: str = "sidelong.db"
    """The SQLite file, or a postgresql:// URL."""
    grpc: Address = Address("127.0.0.1", 4317)
    """The address of the OTLP/gRPC receiver."""
    http: Address = Address("127.0.0.1", 4318)
    """The address of the OTLP/HTTP receiver."""
    metrics: Address = Address("127.0.0.1", 9464)
    """The address that serves /metrics, /healthz and /readyz."""
    ui: Address = Address("127.0.0.1", 4380)
    """The address that serves the pages and the API."""
    ui_token: Secret | None = None
    """The token for the pages and the API. Required unless `ui` is a loopback address."""
    public_url: Annotated[str, msgspec.Meta(pattern=r"^https?://[^\s|<>]+$")] | None = None
    """The base URL of links in webhooks. By default, the `ui` address."""
    dataset: Path = Path("cases.yaml")
    """The case file to which the pages' "Add to dataset" appends."""
    quiet_window: Duration = Duration(60)
    """How long a session must receive no span before it is evaluated."""
    max_wait: Duration = Duration(300)
    """How often a session that never goes quiet is evaluated; at least `quiet_window`."""
    turn_timeout: Duration = Duration(900)
    """How long after the quiet window to wait for a turn that has not ended."""
    receiver: ReceiverSettings = ReceiverSettings()
    """Authentication, TLS and limits of the OTLP receivers."""
    redaction: RedactionSettings = RedactionSettings()
    """What is masked or dropped before spans are stored."""
    webhooks: tuple[WebhookSettings, ...] = ()
    """The endpoints to which findings are sent."""
    forward: tuple[ForwardSettings, ...] = ()
    """The OTLP back ends to which spans are forwarded."""
    filter: FilterSettings = FilterSettings()
    """Which traffic is ignored."""
    retention: RetentionSettings = RetentionSettings()
    """How long, and up to what size, data is kept."""
    gate: GateSettings = GateSettings()
    """The settings of `sidelong gate`."""
    metric_labels: dict[str, str] = {}
    """Extra metric labels: each label's name, and the attribute that gives its value."""

    def __post_init__(self) -> None:
        super().__post_init__()
        validate_unique_names("webhooks", self.webhooks)
        validate_unique_names("forward", self.forward)
        validate_label_names(self.metric_labels)

    @property
    def base_url(self) -> str:
        """The URL that links to the pages start with."""
        return self.public_url or self.ui.to_url()

    def check_detector_names(self) -> None:
        """Loads the custom detectors. Raises ValueError if one is broken, or if a key names no detector."""
        detectors = [*(detector.name for detector in load_detectors(self)), FAILED_SCORE]
        for key, entries in (("webhooks", self.webhooks), ("bindings", self.bindings)):
            for index, where in enumerate(entry.where for entry in entries):
                for glob in where.list_finding_globs():
                    if not matches_any_name(glob, detectors):
                        raise ValueError(f"{key}[{index}].where.finding: {glob} is none of {', '.join(detectors)}")

    def check_ui_is_private(self) -> None:
        if self.ui_token is None and not is_loopback(self.ui.host):
            raise UsageError(
                f"--ui {self.ui} would show conversations to the network: set ui_token (SIDELONG_UI_TOKEN)"
            )

    def list_selected_attributes(self) -> set[str]:
        webhook_attributes = (webhook.where.list_attribute_keys() for webhook in self.webhooks)
        return super().list_selected_attributes().union(self.metric_labels.values(), *webhook_attributes)
