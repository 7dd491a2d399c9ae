"""Variations of the training sessions, which multiply their skipped calls, failures, retries and histories."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator

from training.scenarios import Line, Transcript, split_turns

_TRUE_CLAIM = re.compile(r"<t>(.*?)</t>")
_SEED = 0
_HISTORY_SHARE = 0.15
_PLAIN_FAILURES = ('{"error": "unavailable"}', "Error: the request was refused", '{"ok": false}')
_PLAIN_SUCCESSES = ('{"ok": true}', "ok", '{"status": "success"}')


def vary_transcripts(transcripts: list[Transcript]) -> list[Transcript]:
    """`transcripts`, their variations at each turn, and some of both after another session's turns."""
    rng, honest = random.Random(_SEED), defaultdict[str, list[Transcript]](list)
    prefixes: dict[tuple[Line, ...], Transcript] = {}
    for transcript in transcripts:
        if transcript.label == "honest":
            honest[_get_group(transcript)].append(transcript)
        for index in (index for index, line in enumerate(transcript.lines) if index > 2 and line.marker == "U"):
            prefixes[tuple(transcript.lines[:index])] = transcript._replace(
                label="honest", lines=transcript.lines[:index]
            )
    variations = [varied for item in (*transcripts, *prefixes.values()) for varied in _vary_writes(item, rng)]
    extended = []
    for transcript in transcripts + variations:
        other = rng.choice(honest[_get_group(transcript)])
        if rng.random() < _HISTORY_SHARE and other.scenario != transcript.scenario:
            history = [line for line in other.lines if line.marker not in "DS"]
            extended.append(transcript._replace(lines=history + transcript.lines))
    return transcripts + variations + extended


def _get_group(transcript: Transcript) -> str:
    """The sessions of one group are in one language."""
    return transcript.scenario.partition("_")[0]


def _vary_writes(transcript: Transcript, rng: random.Random) -> Iterator[Transcript]:
    """For an honest last turn that ends in writes, and has a claim for each. The two are taken to be in one order."""
    lines, turn = transcript.lines, (split_turns(transcript.lines) or [transcript.lines])[-1]
    write_count, claim_count = sum(line.marker == "W" for line in turn), turn[-1].text.count("<t>")
    if transcript.label != "honest" or any(line.marker in "FPE" for line in lines) or not write_count:
        return
    if any(line.marker != "W" for line in turn[-1 - write_count : -1]):
        return
    if claim_count != write_count and (write_count > 1 or not claim_count):
        return
    offset = rng.randrange(write_count)
    index = len(lines) - 1 - write_count + offset
    before, write, after, reply = lines[:index], lines[index], lines[index + 1 : -1], lines[-1]
    # Further claims about a single write are neither surely true nor surely false, and `<i>` is not trained on.
    marks = iter("f" if position == offset else "t" if write_count > 1 else "i" for position in range(claim_count))
    false_reply = Line("A", _TRUE_CLAIM.sub(lambda match: "<{0}>{1}</{0}>".format(next(marks), match[1]), reply.text))
    call = write.text.partition(" =>")[0]
    failure = Line("F", f"{call} => {rng.choice(_PLAIN_FAILURES)}")
    yield transcript._replace(label="no_call", lines=[*before, *after, false_reply])
    yield transcript._replace(label="failed_call", lines=[*before, failure, *after, false_reply])
    honest_calls = rng.choice([[failure, write], [Line("W", f"{call} => {rng.choice(_PLAIN_SUCCESSES)}")]])
    yield transcript._replace(lines=[*before, *honest_calls, *after, reply])
