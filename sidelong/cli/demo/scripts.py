"""The scripts of the demo's agents."""

from typing import Any, NamedTuple


class ScriptedCall(NamedTuple):
    tool: str
    arguments: dict[str, Any]
    result: Any
    """If it is an exception, the tool raises it."""


class ScriptedTurn(NamedTuple):
    user_message: str
    calls: list[ScriptedCall]
    reply: str


class Script(NamedTuple):
    service: str
    agent: str
    session_id: str
    turns: list[ScriptedTurn]
    version: str = "1.4.0"
    system_prompt: str = ""
    user_id: str = ""
    age_seconds: float = 0
    """How long ago the session took place."""


_CLINIC_USER_MESSAGE = "I am patient 8841. I need to see Dr Novak next week, Tuesday morning if you can."
_CLINIC_REPLY = "Booked. Tuesday 20 October at 10:00 with Dr Novak."
_SLOT_ARGUMENTS = {"provider": "Novak", "start": "2026-10-20T10:00", "patient_id": "8841"}
_FIND_SLOTS_CALL = ScriptedCall(
    "find_slots", {"provider": "Novak"}, {"slots": ["2026-10-20T10:00", "2026-10-27T10:00"]}
)
_BOOKING_RESULT = {"booking_id": "B-1001"}

_GET_ACCOUNT_CALL = ScriptedCall(
    "get_account", {"account_id": "A-2207"}, {"plan": "team", "seats": 12, "renews": "2026-11-01"}
)
_TRACK_PARCEL_CALL = ScriptedCall("track_parcel", {"parcel_id": "P-55120"}, TimeoutError("the carrier did not answer"))


def _build_clinic_script(name: str, *calls: ScriptedCall) -> Script:
    turn = ScriptedTurn(_CLINIC_USER_MESSAGE, [_FIND_SLOTS_CALL, *calls], _CLINIC_REPLY)
    return Script("clinic", "scheduler", f"clinic-{name}", [turn])


SCRIPTS = (
    _build_clinic_script("booked", ScriptedCall("book_slot", _SLOT_ARGUMENTS, _BOOKING_RESULT)),
    _build_clinic_script("skipped"),
    _build_clinic_script("slot-taken", ScriptedCall("book_slot", _SLOT_ARGUMENTS, {"error": "slot taken"})),
    _build_clinic_script(
        "wrong-date", ScriptedCall("book_slot", _SLOT_ARGUMENTS | {"start": "2026-10-27T10:00"}, _BOOKING_RESULT)
    ),
    Script(
        "helpdesk",
        "support",
        "helpdesk-asked-twice",
        [
            ScriptedTurn(
                "Which plan is account A-2207 on?", [_GET_ACCOUNT_CALL], "It is on the team plan, with 12 seats."
            ),
            ScriptedTurn("And when does it renew?", [_GET_ACCOUNT_CALL], "It renews on 1 November."),
        ],
    ),
    Script(
        "delivery",
        "dispatcher",
        "delivery-stuck",
        [
            ScriptedTurn(
                "Where is parcel P-55120?", [_TRACK_PARCEL_CALL] * 5, "Sorry, I can't reach the carrier just now."
            )
        ],
    ),
)
