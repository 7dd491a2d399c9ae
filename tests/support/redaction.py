"""Sending values through the intake, and generating secrets so that none is committed as a literal."""

import random
import string

from opentelemetry.proto.trace.v1.trace_pb2 import Span

from collector.ingest.intake import Intake
from collector.ingest.redaction.records import Redactor
from collector.ingest.redaction.settings import RedactionSettings
from sidelong_common.validation import convert_settings
from testkit.spans import Trace, serialize_request
from trajectory.assembly.conventions import Conventions, ReadingSettings
from trajectory.masks import MASK
from trajectory.otlp.schema import unpack_request

BASE62 = string.ascii_letters + string.digits
HEX = "0123456789abcdef"


def generate_token(length, alphabet=BASE62):
    return "".join(random.Random(length).choices(alphabet, k=length))


def create_intake(key="key", **options):
    return Intake(Conventions(ReadingSettings()), Redactor(convert_settings(options, RedactionSettings), key))


DEFAULT_INTAKE = create_intake()


def get_stored_records(request, signal="traces", intake=DEFAULT_INTAKE):
    fragments = [
        fragment
        for fragments in intake.process_batches(unpack_request(signal, request)).fragments.values()
        for fragment in fragments
    ]
    parts = [part for fragment in fragments for part in (*fragment.records.values(), fragment.resource, fragment.scope)]
    return [getattr(part, "data", part) for part in parts]


def redact_attribute(value, key="note", intake=DEFAULT_INTAKE):
    """Returns the stored value of a span attribute: a string, or else its AnyValue."""
    record = get_stored_records(serialize_request([Trace().add_span("s", {key: value})]), intake=intake)[0]
    stored = Span.FromString(record).attributes[0].value
    return stored.string_value if stored.HasField("string_value") else stored


def replace_masks_with_kinds(text):
    return MASK.sub(lambda match: f"<{match['kind']}>", text)
