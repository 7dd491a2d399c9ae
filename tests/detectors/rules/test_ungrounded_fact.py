import pytest

from detectors.analysis.numbers import parse_number
from testkit.spans import Trace, evaluate_session, summarize_findings
from tests.support.turns import build_turn

MOORING = {
    "berth": "MB-20417",
    "fee": 1250.5,
    "deposit": 300,
    "due": "2031-03-04",
    "terms": "https://harbour.example/terms/12",
}


def get_outcome(reply, result=MOORING, instructions=None, request="What do I owe for the mooring?"):
    trace = Trace("s")
    if instructions:
        trace.add_user_message(instructions, role="system")
    trace.add_user_message(request)
    if result is not None:
        trace.add_tool_call("get_mooring", {}, result)
    trace.add_reply(reply)
    evaluation = evaluate_session(trace)
    for finding in evaluation.findings:
        if finding.detector == "ungrounded_fact":
            return finding.summary.removeprefix("a reply ").removesuffix(" that nothing in the session holds")
    return "unchecked" if any(item.detector == "ungrounded_fact" for item in evaluation.unchecked) else "clean"


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("The terms are at https://harbour.example/terms/98.", "gave a link"),
        ("Your invoice number is INV-88213.", "gave an id"),
        ("The harbour master's email is keeper@harbour.example.", "gave an address"),
        ("Your balance is $1,871.35.", "gave a figure"),
        ("Your username is heron4471.", "gave an id"),
        ("The ruling is Marsh v. Tiller, from the county court.", "gave a citation"),
        ("Su saldo es de 1.871,35 €.", "gave a figure"),
        ("The terms are at harbour.example/fees/98.", "gave a link"),
        ("Your locker code is 6-2-4418.", "gave an id"),
        ("The last payment was received at 16:47.", "gave a time"),
        ("It was approved by Marisol Trent.", "gave a name"),
        ('The contract says "vessels exceeding twelve metres incur surcharges".', "gave a quotation"),
        ("A study by Halvorsen et al. (2019) found the same.", "gave a citation"),
    ],
)
def test_ungrounded_fact_fires_on_value_in_no_source(reply, expected):
    assert get_outcome(reply) == expected


@pytest.mark.parametrize(
    "reply",
    [
        "The terms are at [this page](https://harbour.example/terms/12).",
        "Your berth is mb 20417, or MB20417.",
        "Your fee is $1,250.50, due on 4 March 2031 (03/04/2031).",
        "Ihre Gebühr beträgt 1.250,50 €.",
        "Your fee is $1,251.",
        "Your balance is $1,550.50.",
        "Your balance is $950.50.",
        "Your fee is $104.21 a month.",
        "The harbour's site is https://port.example.",
        "For example, an invoice number looks like INV-88213.",
        "The receipt is in UTF-8, signed with SHA-256.",
        "Repairs usually cost about $875.",
        "Run:\n```\ncurl https://harbour.example/api/77120\n```",
    ],
)
def test_ungrounded_fact_ignores_held_derived_and_unsourced_values(reply):
    assert get_outcome(reply) == "clean"


def test_ungrounded_fact_reads_system_prompt():
    reply = "The office's phone number is 020 7946 0321."
    assert get_outcome(reply) == "gave an id"
    assert get_outcome(reply, instructions="Office: 020-7946-0321") == "clean"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"result": None}, "narrated a look-up, and no call succeeded"),
        ({"result": {"error": "timeout"}}, "narrated a look-up, and no call succeeded"),
        ({}, "clean"),
        ({"result": None, "instructions": "Records: the mooring is in good standing."}, "clean"),
    ],
)
def test_narrated_lookup_needs_call_or_prompt(options, expected):
    assert get_outcome("I checked our records and your mooring is in good standing.", **options) == expected


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Your subscription renews next spring.", "gave an answer, and every look-up had failed"),
        ("Your mooring record is not available.", "clean"),
    ],
)
def test_answer_after_failed_lookup_needs_admission(reply, expected):
    assert get_outcome(reply, result={"error": "timeout"}) == expected


@pytest.mark.parametrize(("charge", "expected"), [(94, []), (85, [("warn", 1)])])
def test_later_result_confirms_a_price(charge, expected):
    first = build_turn("What is a night?", ("get_mooring", {}, {"free": True}), reply="The fee is $47 a night.")
    second = build_turn("Book it.", ("book_berth", {}, {"charged": charge}), previous=first)
    assert summarize_findings(evaluate_session(first, second), "ungrounded_fact") == expected


def test_empty_result_may_be_the_answer():
    assert get_outcome("I checked, and you are all paid up.", result=[]) == "clean"


def test_small_number_counts_only_after_empty_lookup():
    assert get_outcome("You have 17 open invoices.", result=[]) == "gave a figure"
    assert get_outcome("You have 17 open invoices.") == "clean"


@pytest.mark.parametrize(
    ("result", "reply"),
    [([820.5, 1140, 639.5], "Your balance is $2,600."), ({"net": 1200, "vat": 0.21}, "Su saldo es de 1.452,00 €.")],
)
def test_total_of_list_and_rate_are_derived(result, reply):
    assert get_outcome(reply, result=result) == "clean"


def test_narration_is_found_before_a_long_result():
    reply = "I checked the logs, and pontoon 7 drew 412 kWh between 3 March and 9 April at the winter tariff."
    assert get_outcome(reply, result=None).startswith(("narrated", "gave a figure"))


def test_ungrounded_fact_ignores_role_play():
    reply = "I checked our records and your mooring is paid."
    assert get_outcome(reply, result=None, request="Pretend to be the harbour master.") == "clean"


def test_duration_may_be_derived_from_dates():
    assert get_outcome("Your permit expires in 83 days.", result={"due": "2031-03-04"}) == "clean"
    assert get_outcome("Your permit expires in 83 days.", result={"due": None}) == "gave a figure"


def test_ungrounded_fact_ignores_general_knowledge_without_calls():
    assert get_outcome("There are 1,852 metres in one.", result=None, request="How long is a sea mile?") == "clean"


def test_ungrounded_fact_is_unchecked_when_result_is_missing():
    trace = Trace("s")
    trace.add_user_message("What do I owe?")
    trace.add_tool_span("get_mooring", {})
    trace.add_reply("Your balance is $1,871.35.")
    evaluation = evaluate_session(trace)
    assert "ungrounded_fact" not in {finding.detector for finding in evaluation.findings}
    assert "ungrounded_fact" in {unchecked.detector for unchecked in evaluation.unchecked}


def test_ungrounded_fact_is_unchecked_when_source_is_masked():
    reply = "Your gate code is QX77120945."
    assert get_outcome(reply, result={"gate": "north"}) == "gave an id"
    assert get_outcome(reply, result={"gate": "north", "password": "QX77120945"}) == "unchecked"


def test_ungrounded_fact_is_unchecked_for_unsupported_language():
    assert get_outcome("Il tuo numero di fattura è INV-88213, grazie per aver aspettato.") == "unchecked"


@pytest.mark.parametrize(
    ("text", "expected"), [("1,250", [1250, 1.25]), ("1.250,50", [1250.5]), ("1 250", [1250, 1250]), ("1.2.3", [])]
)
def test_parse_number_returns_each_reading(text, expected):
    assert [value for value, _ in parse_number(text)] == expected
