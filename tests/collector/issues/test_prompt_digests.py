import pytest

from collector.issues.prompt_digests import digest_prompt, unpack_digests


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Today is Monday, 4 January 2027.", "Today is Tuesday, 2 February 2027."),
        ("Now: 2027-01-04T10:00:00Z", "Now: 2027-01-05T11:30:09Z"),
        ("Hoy es lunes, 4 de enero de 2027.", "Hoy es martes, 2 de febrero de 2027."),
        ("今天是2027年1月4日。", "今天是2027年1月5日。"),
        ("Today is Monday.", "Today is Friday."),
        ("Serve ann@example.com, account A-10293.", "Serve bo@example.org, account A-55120."),
        (
            "As of Jan 4th, 2027 at 9:30 am, refund only the orders that are in the system.",
            "As of May 21st, 2027 at 11:05 pm, refund only the orders that are in the system.",
        ),
    ],
)
def test_dates_and_ids_do_not_change_a_prompt(first, second):
    assert digest_prompt(f"Be brief.\n{first}") == digest_prompt(f"Be brief.\n{second}")


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Refund up to $50.", "Refund up to $500."),
        ("Refund up to $2030.", "Refund up to $2050."),
        ("Refund up to $10000.", "Refund up to $100000."),
        ("Reply in English.", "Reply in French."),
        ("We close at 17:00.", "We close at 18:00."),
        ("Refunds take 5 days.", "Refunds take 9 days."),
        ("You may refund 2 items.", "You may refund 3 items."),
        ("Never refund sale items bought in 2026.", "Always refund sale items bought in 2026."),
        ("Today is 2027-01-04, never refund.", "Today is 2027-01-04, always refund."),
    ],
)
def test_edit_changes_a_prompt(before, after):
    assert digest_prompt(before) != digest_prompt(after)


def test_sentence_with_a_name_has_a_digest_in_common_for_all_users():
    first, second = (set(unpack_digests(digest_prompt(f"Reassure {name} at once."))) for name in ("Ann", "Bo Li"))
    assert len(first & second) == 1
