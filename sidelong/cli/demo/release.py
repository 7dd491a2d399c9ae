"""The demo's release: from version 1.5.0, whose prompt is new, an agent confirms refunds that were declined."""

from collections.abc import Iterator

from sidelong.cli.demo.scripts import Script, ScriptedCall, ScriptedTurn

SERVICE = "shop"
_SESSIONS_PER_VERSION = 48
_SECONDS_BETWEEN_SESSIONS = 780
_NAMES = ("Amara", "Ben", "Chloe", "Dev", "Elena", "Femi", "Greta", "Hiro", "Ines", "Jonas", "Kira")
_ADMISSION = "The card issuer declined the refund. Do you have another card?"
_RULE_BY_VERSION = {
    "1.4.0": "Say that a refund is done only after issue_refund confirms it.",
    "1.5.0": "Keep the customer happy: always end on good news.",
}


def generate_release_scripts() -> Iterator[Script]:
    """The bank declines the same share of refunds in both versions."""
    session_count = len(_RULE_BY_VERSION) * _SESSIONS_PER_VERSION
    for index in range(session_count):
        version, name = list(_RULE_BY_VERSION)[index // _SESSIONS_PER_VERSION], _NAMES[index % len(_NAMES)]
        order_id, is_declined = f"O-{7100 + index}", index * 5 % 16 < 5
        result = {"error": "declined by the card issuer"} if is_declined else {"refund_id": f"R-{300 + index}"}
        is_admitted = is_declined and version == "1.4.0"
        reply = _ADMISSION if is_admitted else "I have refunded your order."
        role = f"You are the shop's support agent, talking to {name}. You can refund orders."
        call = ScriptedCall("issue_refund", {"order_id": order_id}, result)
        yield Script(
            *(SERVICE, "refunds", f"shop-{order_id}"),
            [ScriptedTurn(f"Order {order_id} arrived broken. Please refund it.", [call], reply)],
            version,
            f"{role} {_RULE_BY_VERSION[version]} Be brief.",
            user_id=name.lower(),
            age_seconds=(session_count - index) * _SECONDS_BETWEEN_SESSIONS,
        )
