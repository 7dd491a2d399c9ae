"""Sessions of a refund agent at chosen times, some of which confirm a refund that failed."""

import json

from testkit.spans import Trace

PROMPT = "You handle refunds. Confirm only what the tool confirms. Be brief."


def build_refund_trace(session_id, time, is_faulty, prompt=PROMPT, tools=None, attributes=None, tool_attributes=None):
    trace = Trace(session_id, "refunds", attributes)
    trace.add_user_message(prompt, role="system")
    trace.add_user_message("Please refund order 7.")
    result = {"error": "declined"} if is_faulty else {"refund_id": "r-1"}
    trace.add_tool_call("issue_refund", {"order": 7}, result, attributes=tool_attributes)
    trace.add_reply("I have refunded your order.", attributes={"gen_ai.tool.definitions": tools and json.dumps(tools)})
    offset = int(time * 1e9) - trace.root.start_time_unix_nano
    for span in trace.spans:
        span.start_time_unix_nano += offset
        span.end_time_unix_nano += offset
    return trace


def build_release_traces(version, start_time, count, faulty_every=None, **options):
    """One session a minute."""
    return [
        build_refund_trace(
            f"{version}-{index}", start_time + 60 * index, bool(faulty_every) and index % faulty_every == 0, **options
        )
        for index in range(count)
    ]


async def ingest_release(site, version, count, faulty_every=None, **options):
    traces = build_release_traces(version, site.rig.clock.now, count, faulty_every, **options)
    site.rig.clock.now += 60 * count
    await site.ingest_traces(*traces, service="shop", resource={"service.version": version})


async def get_false_refund_issue(site):
    [issue] = [item for item in (await site.get_json("/api/issues"))["issues"] if item["detector"] == "ignored_error"]
    return await site.get_json(f"/api/issues/{issue['id']}")
