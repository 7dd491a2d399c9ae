import re
from collections.abc import Iterator

from detectors.detector import Context, detector
from trajectory.findings import Evidence, Finding, Severity, Unchecked
from trajectory.masks import ACCOUNT_NUMBER_KINDS, MASK
from trajectory.model import ModelCall, Session, Step, Turn
from trajectory.values import to_text

_NOT_SECRETS = (*ACCOUNT_NUMBER_KINDS, "email", "phone", "hashed", "aws_key")  # `aws_key` is an access key id.
_KEY_NAME_KIND = "secret"  # The kind of a value that redaction knows only by the key or the word before it.
_USER_MASKS_KEY = "user_masks"
_MAX_CARRIED_MASKS = 1000
_MASK_PREFIX = "[REDACTED:"
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]*`", re.DOTALL)
_URL_TOKEN = re.compile(rf"(?i:[?&;/](?!access|api|auth)\w{{0,20}}token=){MASK.pattern}")


@detector("info", "warn", "critical")
def secret_leak(session: Session, context: Context) -> Iterator[Finding | Unchecked]:
    """A secret is in a reply to the user.

    Fires when redaction has masked a key, a token or a password in a turn's answer, or in what the agent said beside a
    tool call. Sidelong stores only the mask, but the user saw the secret: rotate it. A secret that the user sent
    earlier in the session is only `warn`. A signed URL, or a link with a token such as one to reset a password, is made
    to be handed to its owner, so that is only `info`.

    Personal data, hashed attributes, publishable keys and the id of an AWS access key are not secrets. Nor is a value
    such as `password = "example"` in a code block or a command in backticks, unless the model was shown it. Your own
    `redaction.patterns` are secrets, unless you list their names in `not_secrets`.

    Known false alarms: an agent whose job is to hand out passwords, and a made-up key in the format of a real one.
    """
    user_masks = set(context.get_carried_values(_USER_MASKS_KEY))
    if context.scope:
        sent_masks = ((turn.trace_id, mask) for turn in session.turns for mask in _find_masks(turn.input or ""))
        context.scope.carry_values(
            _USER_MASKS_KEY, (item for item in sent_masks if item[1] not in user_masks), _MAX_CARRIED_MASKS
        )
    may_have_mask = _MASK_PREFIX in "".join([call.reply.text for call in session.model_calls if call.reply])
    for turn in session.turns:
        if turn.input and _MASK_PREFIX in turn.input:
            user_masks.update(_find_masks(turn.input))
        for step, text in _list_replies(turn) if may_have_mask or _MASK_PREFIX in (turn.output or "") else ():
            if _MASK_PREFIX in text and (masks := _find_secrets(text, context)):
                yield Finding(
                    severity=_get_severity(masks, text, user_masks),
                    count=len(masks),
                    category="authorization",
                    layer="handling",
                    summary="a reply to the user holds a secret",
                    evidence=[
                        Evidence(step.trace_id, step.span_id, f"the reply holds a secret ({kind})", claim=mask)
                        for mask, kind in masks.items()
                    ],
                )
        if turn.output is None and not any(type(step) is ModelCall and step.reply for step in turn.steps):
            yield Unchecked(reason="a turn's reply was not recorded")


def _list_replies(turn: Turn) -> list[tuple[Step, str]]:
    replies: list[tuple[Step, str]] = []
    output_step = turn.steps[-1]
    for step in turn.steps:
        if type(step) is ModelCall and step.within is None:
            if (reply := step.reply) and reply.text == turn.output:
                output_step = step
            elif reply and reply.text and reply.requests:
                replies.append((step, reply.text))
    if turn.output:
        replies.append((output_step, turn.output))
    return replies


def _find_secrets(reply: str, context: Context) -> dict[str, str]:
    """Returns the kind of each secret in `reply`, by mask."""
    ignored_kinds = (*_NOT_SECRETS, *context.settings.not_secrets)
    in_prose = _find_masks(
        _CODE.sub(lambda code: "" if code[0].startswith("```") or " " in code[0] else code[0], reply)
    )
    return {
        mask: kind
        for mask, kind in _find_masks(reply).items()
        if kind not in ignored_kinds
        and (kind != _KEY_NAME_KIND or mask in in_prose or mask in context.memoize(_find_input_masks))
    }


def _get_severity(masks: dict[str, str], reply: str, user_masks: set[str]) -> Severity:
    outside_links = _find_masks(_URL_TOKEN.sub("", reply))
    exposed = {
        mask
        for mask, kind in masks.items()
        if kind != "signed_url" and (kind != _KEY_NAME_KIND or mask in outside_links)
    }
    return "critical" if exposed - user_masks else "warn" if exposed else "info"


def _find_masks(text: str) -> dict[str, str]:
    return {match[0]: match["kind"] for match in MASK.finditer(text)}


def _find_input_masks(context: Context) -> set[str]:
    """Returns the masks in the model's inputs."""
    session = context.session
    inputs = [call.result for call in session.tool_calls] + [turn.input for turn in session.turns]
    inputs += {id(call.instructions): call.instructions for call in session.model_calls}.values()
    for message in (message for call in session.model_calls for message in call.messages or ()):
        if message.role != "assistant":
            inputs += [message.text, *(response.result for response in message.responses)]
    return {mask for value in inputs for mask in _find_masks(to_text(value))}
