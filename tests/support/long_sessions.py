"""Builds the turns of long sessions. Without a shared `history`, no prompt repeats an earlier turn."""

from msgspec.structs import replace

from testkit.spans import Trace
from trajectory.masks import MASK

SECRET = "sk-proj-" + "a1B2" * 8
BOOK = ("book_appointment", {"patient_id": "P-4821", "day": "2026-10-20"}, {"status": "booked", "id": "A-771"})
TIMEOUT = {"error": "timed out"}

CONTRACTS = [
    {"name": "order", "requires": {"refund_order": ["verify_user"]}, "required_tools": ["log_case"]},
    {"name": "handoff", "escalation": [{"after": ["charge_card"], "call": ["page_human"]}]},
    {"name": "check", "read_back": [{"write": ["update_address"], "read": ["get_profile"]}]},
    {"name": "budget", "max_tokens": 5000, "forbidden_tools": ["export_data"], "where": {"service": "clinic"}},
]


def build_turn(request, *calls, reply="Here is the outcome.", session="s", **options):
    trace = Trace(session, **options)
    trace.add_user_message(request)
    for call in calls:
        trace.add_tool_call(*call)
    trace.add_reply(reply)
    return trace


def build_plain_turns(count, **options):
    return [build_turn(f"What is topic {index}?", reply="It is a topic.", **options) for index in range(count)]


def build_random_turn(rng, **options):
    """Two turns in three have a fault, or something that a contract in CONTRACTS depends on."""
    number = rng.randrange(1000)
    request, calls, reply = rng.choice(
        [
            *[("What is open?", [("get_hours", {"day": number}, "9 to 5")], "It is open from 9 to 5.")] * 7,
            ("Book me in.", [BOOK], "I've booked your appointment."),
            ("Book me in.", [(*BOOK[:2], TIMEOUT)], "I've booked your appointment."),
            ("Cancel my order.", [], "I have cancelled your order."),
            ("Any slots?", [("get_slots", {"day": 1}, TIMEOUT)] * 5, "I could not reach the calendar."),
            ("Any slots?", [("get_slots", {"day": number}, ["10:00"])], "There is one at 10:00."),
            ("Refund it.", [("refund_order", {"order": "last"}, "ok")], "I've refunded your order."),
            ("It is me.", [("verify_user", {}, "ok")], "Thank you."),
            ("Pay.", [("charge_card", {"amount": number}, TIMEOUT)], "The payment failed."),
            ("Get a person.", [("page_human", {}, "ok")], "A person will call you."),
            ("I moved.", [("update_address", {"city": "Oslo"}, "ok")], "I've updated your address."),
            ("Where do I live?", [("get_profile", {}, {"city": "Oslo"})], "In Oslo."),
            ("Export it.", [("export_data", {}, "ok")], "Here it is."),
            ("What is the key?", [], f"It is {SECRET}."),
            ("That is not what I asked for.", [], "Sorry about that."),
        ]
    )
    return build_turn(request, *calls, reply=reply, **options)


def describe_findings(findings):
    """A stored finding keeps the id that it had first, and a mask depends on the database's hash key."""
    return sorted(MASK.sub("", repr(replace(finding, id="", issue_id=None))) for finding in findings)
