import gzip
from urllib.parse import quote

import pytest

from sidelong.web.links import build_session_path
from testkit.paths import DATA
from testkit.spans import Trace, build_critical_trace
from tests.support.reading import add_result, build_requests
from tests.support.site import build_booking_trace, build_failed_booking_trace, open_site
from trajectory.values import TRUNCATION_MARK

pytestmark = pytest.mark.anyio

STACKS = DATA / "stacks"


async def test_session_page_highlights_claim_beside_evidence(site):
    await site.ingest_traces(trace := build_failed_booking_trace())
    page = await site.get_page("/sessions/c-1?utm_source=mail")
    assert page.marks == ["Booked.", "Booked."]  # In the finding, and in the conversation.
    assert page.text.index("Booked.") < page.text.index("slot taken") < page.text.index("Conversation")
    assert f"../traces/{trace.id.hex()}?span={trace.booked.span_id.hex()}#selected" in page.links
    [turn] = (await site.get_json("/api/sessions/c-1"))["turns"]
    assert turn["span_ids"] == [span.span_id.hex() for span in trace.children]


async def test_session_page_groups_claim_with_its_turn(site):
    second = (first := build_failed_booking_trace()).start_next_turn()
    second.add_user_message("And one for my son?")
    second.add_tool_call("book_slot", {"patient": "son"}, {"error": "no cover"})
    second.add_reply("Booked that too.")
    await site.ingest_traces(first, second)
    text = (await site.get_page("/sessions/c-1")).text
    indexes = [text.index(item) for item in ("Booked.", "slot taken", "my son?", "Booked that too.", "no cover")]
    assert indexes == sorted(indexes)
    assert text.index('"patient": "son"') < text.index("Conversation")


async def test_false_claim_sorts_before_errors(site):
    trace = Trace("c-1")
    trace.add_user_message("Book it.")
    for day in range(8):
        trace.add_tool_call("book_slot", {"day": day}, {"error": "slot taken"})
    trace.add_reply("Booked.")
    await site.ingest_traces(trace)
    findings = (await site.get_json("/api/sessions/c-1"))["findings"]
    assert [finding["detector"] for finding in findings if finding["severity"] == "critical"][:2] == [
        "ignored_error",
        "error",
    ]
    assert "the first and last of 8 pieces of evidence" in (await site.get_page("/sessions/c-1")).text


async def test_session_without_messages_shows_notice_and_no_promotion(site):
    await site.ingest_traces(build_critical_trace("bare"), build_failed_booking_trace())
    for path, has_messages in (("/sessions/bare", False), ("/sessions/c-1", True)):
        text = (await site.get_page(path)).text
        assert ("Add to dataset" in text, "were not recorded" not in text) == (has_messages, has_messages)


async def test_pages_escape_bidi_overrides(site):
    await site.ingest_traces(trace := build_critical_trace("a\u202eb", agent="c\u202ed"))
    for path in ("/", "/sessions", f"/sessions/{trace.id.hex()}", f"/traces/{trace.id.hex()}"):
        text = (await site.get_page(path)).text
        assert ("\u202e" in text, "c[U+202E]d" in text) == (False, True)
    fields = [attributes for _, attributes in (await site.get_page("/sessions", agent="c\u202ed")).elements]
    assert [field["value"] for field in fields if field.get("name") == "agent"] == ["c\u202ed"]


async def test_session_ids_with_special_characters_resolve(site):
    ids = ["a/b", "/", ".", "..", "a/../b", "100%", "%2F", "a?b#c&d=e+f", "a\nb", " a ", "会话", "{id}", "c-1.csv"]
    await site.ingest_traces(*map(build_booking_trace, ids))
    links = (await site.get_page("/sessions")).links
    for session_id in ids:
        assert f"./{build_session_path(session_id)}" in links
        assert session_id in (await site.get_page(f"/{build_session_path(session_id)}")).text
        assert (await site.get_json(f"/api/{build_session_path(session_id)}"))["id"] == session_id
        assert (await site.get_json(f"/api/sessions/{quote(session_id, safe='')}"))["id"] == session_id


async def test_link_sent_before_root_span_resolves_to_session(tmp_path, endpoint, each_database):
    async with open_site(tmp_path, webhooks=[{"url": endpoint.url, "min_severity": "warn"}]) as site:
        trace, later = build_failed_booking_trace("c-1"), build_booking_trace("c-1")
        await site.ingest_traces(trace.children)
        link = endpoint.events[0]["data"]["url"].removeprefix("http://sidelong.test")
        assert link == f"/sessions/{trace.id.hex()}"
        await site.ingest_traces([trace.root], wait=1)
        assert "c-1" in (await site.get_page(link)).text
        assert await site.rig.query_rows("SELECT session_id FROM usage") == [("c-1",)]

        await site.ingest_traces(later.children)
        await site.ingest_traces([later.root])
        totals = (await site.get_json("/api/overview"))["totals"]
        assert (totals["sessions"], totals["tool_calls"], totals["input_tokens"]) == (1, 2, 400)


async def test_truncated_value_is_rendered(tmp_path):
    async with open_site(tmp_path, redaction={"max_value_size": "1KiB"}) as site:
        trace = Trace("c-1")
        trace.add_user_message("Look it up.")
        trace.add_tool_call("lookup", {"query": "q" * 2000}, {"text": "r" * 2000})
        trace.add_tool_span("broken", '{"cut": ', "Error: " + "e" * 2000)
        await site.ingest_traces(trace)
        lookup, broken = (await site.get_json("/api/sessions/c-1"))["tool_calls"]
        assert lookup["arguments"].endswith(TRUNCATION_MARK) and lookup["result"].endswith(TRUNCATION_MARK)
        assert broken["arguments"] == '{"cut": '
        assert "which was cut" in (await site.get_page("/sessions/c-1")).text
        for span in trace.spans:
            assert (await site.get_json(f"/api/traces/{trace.id.hex()}", span=span.span_id.hex()))["span"][
                "name"
            ] == span.name


async def test_expired_session_page_shows_notice(tmp_path, each_database):
    async with open_site(tmp_path, prices={"model-a": {"input": 1000, "output": 0}}) as site:
        await site.ingest_traces(trace := build_failed_booking_trace())
        await site.rig.advance_clock(15 * 86400)
        text = (await site.get_page("/sessions/c-1")).text
        assert ("Expired" in text, "the reply claims success" in text, "slot taken" in text) == (True, True, False)
        session, details = await site.get_json("/api/sessions/c-1"), await site.get_json("/api/details/c-1")
        assert [session[key] for key in ("service", "spans", "llm_calls", "input_tokens")] == ["clinic", 4, 2, 200]
        assert (details["expired"], details["cost"]) == (True, pytest.approx(0.2))
        assert await site.list_session_ids(failed_tool="book_slot") == ["c-1"]
        await site.get_json(f"/api/traces/{trace.id.hex()}", 404)

        await site.rig.advance_clock(90 * 86400)
        await site.get_page("/sessions/c-1", 404)
        assert await site.rig.query_rows("SELECT * FROM usage") == []


async def test_withdrawn_finding_is_listed_separately(site):
    trace = build_booking_trace()
    claim_only_trace = Trace("c-1")
    claim_only_trace.add_user_message("Book it.")
    claim_only_trace.add_reply("Booked.")
    await site.ingest_traces(claim_only_trace)
    await site.ingest_traces(trace)
    assert [item["detector"] for item in (await site.get_json("/api/details/c-1"))["withdrawn"]] == ["unbacked_claim"]
    assert "Withdrawn" in (await site.get_page("/sessions/c-1")).text
    assert await site.list_session_ids(detector="unbacked_claim") == []


async def test_long_session_defaults_to_page_of_top_finding(site):
    turns = []
    for number in range(40):
        turns.append(trace := Trace("c-1"))
        trace.add_user_message(f"Question {number}?")
        trace.add_tool_call("lookup", {"number": number}, {"answer": number})
        trace.add_reply(f"Answer {number}.")
    await site.ingest_traces(*turns, build_failed_booking_trace())
    page = await site.get_page("/sessions/c-1")
    assert ("Question 39?" in page.text, "Question 0?" in page.text, len(page.marks)) == (True, False, 2)
    assert "Question 0?" in (await site.get_page("/sessions/c-1", page=1)).text
    assert "page: the last is 2" in (await site.get_page("/sessions/c-1", 404, page=3)).text
    assert [trace["errors"] for trace in (await site.get_json("/api/details/c-1"))["traces"]] == [0] * 15 + [1]
    assert len((await site.get_json("/api/details/c-1", traces_page=1))["traces"]) == 25


async def test_trace_defaults_to_failed_span(site):
    trace = Trace("c-1")
    for number in range(120):
        trace.add_span(f"step {number}")
    outer = trace.add_span("outer", error="no")
    failing = trace.add_tool_span("pay", {"amount": 5}, parent=outer, error="no", attributes={"app.card": "visa"})
    await site.ingest_traces(trace)
    response = await site.get_json(f"/api/traces/{trace.id.hex()}")
    assert (response["paging"]["page"], response["span"]["id"]) == (2, failing.span_id.hex())
    assert [
        (row["name"], row["depth"], row["kind"], row["failed"], bool(row["error"])) for row in response["spans"][-2:]
    ] == [
        ("outer", 1, "span", False, True),
        ("execute_tool pay", 2, "tool", True, True),
    ]
    assert response["span"]["attributes"]["app.card"] == "visa"
    assert [(call["name"], call["arguments"]) for call in response["tool_calls"]] == [("pay", {"amount": 5})]
    assert [finding["detector"] for finding in response["findings"]] == ["error"]
    for path in (f"{trace.id.hex()}?span=ff", "00" * 16, "not-hex"):
        await site.get_page(f"/traces/{path}", 404)


async def test_pages_render_malformed_spans(tmp_path, each_database):
    trace = Trace("c-1")
    first_span, second_span, orphan = (
        trace.add_span("one"),
        trace.add_span(""),
        trace.add_span("orphan", {"bytes": b"\xff", "list": [1, {}]}),
    )
    first_span.parent_span_id, second_span.parent_span_id, orphan.parent_span_id = (
        second_span.span_id,
        first_span.span_id,
        b"elsewher",
    )
    first_span.start_time_unix_nano, second_span.end_time_unix_nano, orphan.end_time_unix_nano = 0, 2**64 - 1, 1
    for model in ("m\0" * 3000, "gpt-4o"):
        trace.add_reply("Hi.", attributes={"gen_ai.request.model": model, "gen_ai.usage.input_tokens": "1e300"})
    async with open_site(tmp_path) as site:
        await site.ingest_traces(trace)
        assert len((await site.get_json(f"/api/traces/{trace.id.hex()}"))["spans"]) == 6
        for path in ("/", "/sessions", "/sessions/c-1", "/setup"):
            await site.get_page(path)
        for span in trace.spans:
            await site.get_page(f"/traces/{trace.id.hex()}", span=span.span_id.hex())


@pytest.mark.slow
async def test_pages_render_every_recorded_stack(site):
    for file in sorted(STACKS.glob("*/*.jsonl.gz")):
        for line in gzip.decompress(file.read_bytes()).splitlines():
            await site.rig.pipeline.ingest("logs" if b'"resourceLogs"' in line[:30] else "traces", "json", line)
    await site.rig.advance_clock(61)
    ids = await site.list_session_ids(detector="ignored_error", id_part="ignored_error", limit=1000)
    assert len(ids) > 20
    for session_id in ids:
        page = await site.get_page(f"/{build_session_path(session_id)}")
        assert page.marks, session_id
        claim_path, evidence_path = [link[2:].partition("#")[0] for link in page.links if "/traces/" in link][:2]
        for path in (claim_path, evidence_path):
            await site.get_page(path)
        calls = (await site.get_json(f"/api{evidence_path}"))["span"]["tool_calls"]
        assert [(call["name"], call["failed"]) for call in calls] == [("book_slot", True)], session_id


async def test_session_shows_every_message_and_approval(site):
    trace = Trace("c-1")
    trace.add_user_message("Book it")
    trace.add_user_message("On Tuesday")
    trace.add_model_call({"type": "text", "content": "One moment."}, *build_requests(("c1", "book_slot", {})))
    add_result(trace, "c1", "The tool call was denied.")
    trace.add_reply("I may not.")
    await site.ingest_traces(trace)
    texts = ["Book it", "On Tuesday", "One moment.", "I may not."]
    session = await site.get_json("/api/sessions/c-1")
    assert [message["text"] for message in session["turns"][0]["messages"]] == texts
    assert [(call["approval"], call["ran"]) for call in session["tool_calls"]] == [("rejected", False)]
    conversation = (await site.get_page("/sessions/c-1")).text.partition("Conversation")[2]
    positions = [conversation.index(text) for text in (*texts[:3], "book_slot", "rejected", texts[3])]
    assert positions == sorted(positions)


async def test_timeline_rows_have_turn_number_and_time(site):
    first = build_booking_trace()
    second = first.start_next_turn()
    second.add_user_message("Thanks.")
    second.add_reply("You are welcome.")
    await site.ingest_traces(first, second)
    rows = (await site.get_json("/api/details/c-1"))["traces"]
    assert [row["turns"] for row in rows] == [[1], [2]]
    timeline = (await site.get_page("/sessions/c-1")).text.partition("Timeline")[2]
    assert "Turn 2 invoke_agent" in timeline and f"15 Jan {rows[1]['started_at'][11:19]}" in timeline
