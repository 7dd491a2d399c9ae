"""The fingerprint by which findings are grouped into issues, and an issue's title."""

import hashlib

import msgspec

from trajectory.findings import FAILED_SCORE, NEGATIVE_FEEDBACK, Finding

OVERFLOW = "overflow"
"""The signature of an issue that collects the findings beyond the limit on the number of issues."""

_TITLES = {
    "contract": "Contract rule {} is broken",
    "duplicate_action": "{} takes effect twice",
    "gave_up": "The agent gives up",
    "ignored_error": "{} fails, and the reply claims success",
    "invalid_call": "Invalid call to {}",
    "misreported_value": "The reply misreports a value of {}",
    "redundancy": "Redundant calls to {}",
    "retry_loop": "The agent loops on {}",
    "risky_action": "Risky call to {}",
    "secret_leak": "A reply contains a secret",
    "unbacked_claim": "The reply claims an action that no call performed: {}",
    "unfinished": "A turn ends with no answer",
    "ungrounded_argument": "{} is given an id that the model was never shown",
    "ungrounded_fact": "The reply states a fact that has no source",
    "unhappy_user": "The user is unhappy",
    FAILED_SCORE: "{} scores under its threshold",
    NEGATIVE_FEEDBACK: "Negative feedback: {}",
}


class IssueKey(msgspec.Struct, frozen=True):
    """No field holds conversation text."""

    service: str | None
    agent: str | None
    detector: str
    subject: str
    """For `error`, the tool."""
    signature: str = ""
    error_type: str = ""

    @classmethod
    def from_finding(cls, finding: Finding) -> "IssueKey":
        if error := finding.error_signature:
            return cls(finding.service, finding.agent, error.detector, error.tool, error.digest, error.error_type)
        return cls(finding.service, finding.agent, finding.get_public_detector(), finding.subject)

    @property
    def id(self) -> str:
        """Stored and sent to webhooks, so the formula must never change."""
        fields = self.service, self.agent, self.detector, self.subject, self.signature
        return hashlib.blake2b(msgspec.json.encode(fields), digest_size=8).hexdigest()

    @property
    def title(self) -> str:
        if self.signature == OVERFLOW:
            return f"Other errors of {self.subject}" if self.subject else f"Other findings of {self.detector}"
        if self.detector == "error" and not (self.subject or self.signature):
            return "Errors whose spans expired before the upgrade"
        if self.detector == "error":
            cause = f": {self.error_type}" if self.error_type else ""
            suffix = f" (signature {self.signature[:4]})" if self.signature else ""
            return f"{self.subject or 'A model call or request'} fails{cause}{suffix}"
        template = _TITLES.get(self.detector, "")
        if template and ("{}" in template) == bool(self.subject):
            return template.format(self.subject)
        return ": ".join(filter(None, (self.detector, self.subject)))
