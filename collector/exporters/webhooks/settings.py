"""Settings of a webhook."""

from typing import Annotated, Literal, Self

import msgspec
from standardwebhooks import Webhook

from collector.exporters.endpoint import EndpointSettings
from sidelong_common.settings import Duration, Secret, Settings
from trajectory.findings import Severity
from trajectory.selector import Where

EventKind = Literal["finding", "issue"]


class SigningSecret(Secret):
    @classmethod
    def parse(cls, value: object) -> Self:
        secret = super().parse(value)
        try:
            Webhook(secret.reveal())
        except Exception as error:
            raise ValueError("expected whsec_ and base64, as from `echo whsec_$(openssl rand -base64 32)`") from error
        return secret


class RateLimit(Settings, frozen=True):
    messages: Annotated[int, msgspec.Meta(ge=1)]
    """The maximum number of messages in each period."""
    per: Duration = Duration(60)
    """The length of the period."""


class WebhookSettings(EndpointSettings, frozen=True):
    secret: SigningSecret | None = None
    """The signing secret: `whsec_` and base64, as from `echo whsec_$(openssl rand -base64 32)`."""
    min_severity: Severity = "critical"
    """The lowest severity that is sent."""
    format: Literal["json", "slack", "pagerduty"] = "json"
    """The body format. `slack` is for an incoming webhook, and `pagerduty` for the Events API v2."""
    routing_key: Secret | None = None
    """With `format: pagerduty`: the integration key."""
    events: tuple[EventKind, ...] = ()
    """What is sent. By default `[finding]` with `format: json`, and otherwise `[issue]`."""
    where: Where = Where()
    """A selector for the findings that are sent, or that cause issue events."""
    rate_limit: RateLimit | None = None
    """Excess findings are sent as a digest. By default `json` has no limit and `slack` 10 a minute."""

    def __post_init__(self) -> None:
        if self.format == "pagerduty" and self.routing_key is None:
            raise ValueError("format: pagerduty needs `routing_key`, the integration key of a PagerDuty service")
        if self.format != "pagerduty" and self.routing_key is not None:
            raise ValueError("`routing_key` needs format: pagerduty")

    @property
    def effective_events(self) -> tuple[EventKind, ...]:
        return self.events or ("finding" if self.format == "json" else "issue",)

    @property
    def kind(self) -> str:
        return self.format

    @property
    def effective_rate_limit(self) -> RateLimit | None:
        return self.rate_limit or (RateLimit(10) if self.format == "slack" else None)
