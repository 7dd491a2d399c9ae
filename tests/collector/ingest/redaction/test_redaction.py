import json

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from collector.ingest.redaction.records import Redactor
from collector.ingest.redaction.scanner import derive_hint
from collector.ingest.redaction.settings import RedactionSettings
from sidelong_common.validation import convert_settings
from testkit.spans import (
    Trace,
    build_log_record,
    build_logs_request,
    evaluate_session,
    serialize_request,
    summarize_findings,
    to_key_values,
)
from tests.support.redaction import create_intake, get_stored_records, redact_attribute, replace_masks_with_kinds
from trajectory.masks import MASK

# Concatenated at run time, so that secret scanners do not report them.
KEYS = {
    "openai_key": "sk-" + "proj-Ab3dE6gH9jK2mN5p_Q8sT1vW4yZ7",
    "anthropic_key": "sk-" + "ant-api03-Ab3dE6gH9jK2mN5pQ8sT-1vW4yZ7",
    "aws_key": "AKIA" + "ABCD2345EFGH6789",
    "github_token": "ghp_" + "Ab3dE6gH9jK2mN5pQ8sT1vW4yZ7Ab3dE6gH9",
    "jwt": "eyJ" + "hbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2lnbmF0dXJl",
    "private_key": "-----BEGIN RSA " + "PRIVATE KEY-----\nMIIEow+IBAAK/CAQEA\nc3RpbGw=\n-----END RSA PRIVATE KEY-----",
}
KEY = KEYS["openai_key"]


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("surrounding_text", ["{}", "use {} now", "line\n{}\nline", "key={}&x=1"])
def test_known_keys_are_masked_at_any_depth_of_json(kind, surrounding_text):
    text = surrounding_text.format(KEYS[kind])
    assert replace_masks_with_kinds(redact_attribute(text)) == surrounding_text.format(f"<{kind}>")
    nested = json.dumps({"content": json.dumps([text])})
    assert json.loads(json.loads(redact_attribute(nested))["content"]) == [redact_attribute(text)]
    assert f"<{kind}>" in replace_masks_with_kinds(redact_attribute(nested[:-3]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("sk-" + "Ab3dE6gH9jK2mN5pQ8sT1vW4", "<openai_key>"),
        ("Authorization: Bearer abc123.def", "Authorization: Bearer <secret>"),
        ("curl -H 'authorization: Basic dXNlcjpwYXNz' x", "curl -H 'authorization: Basic <secret>' x"),
        ("send bearer 8f3a-77c1-99aa.", "send bearer <secret>."),
        ("postgresql://app:hunter2@db:5432/x", "postgresql://app:<secret>@db:5432/x"),
        ("redis://:p@ss@cache/0", "redis://:<secret>@cache/0"),
        ("https://x.test/?token=abc1&page_token=def1", "https://x.test/?token=<secret>&page_token=def1"),
        ("DB_PASSWORD=hunter two", "DB_PASSWORD=<secret> two"),
        ("AWS_SECRET_ACCESS_KEY = wJal/rXU+tnF", "AWS_SECRET_ACCESS_KEY = <secret>"),
        ("{'password': 'correct horse', 'user': 'ann'}", "{'password': '<secret>', 'user': 'ann'}"),
        ('{"user": "ann", "apiKey": "cut sho', '{"user": "ann", "apiKey": "<secret>'),
        ('got {\\"password\\": \\"a b\\"} back', 'got {\\"password\\": \\"<secret>\\"} back'),
        ("user: ann\npassword: swordfish\nport: 5", "user: ann\npassword: <secret>\nport: 5"),
        ("My password is Tr0ub4dor, thanks.", "My password is <secret>, thanks."),
        ("**Password:** `Tr0ub4dor`", "**Password:** `<secret>`"),
        (
            "NPM_TOKEN=Zk39xQ DB_PASS=Zk39xQ SECRET_KEY_BASE=abc",
            "NPM_TOKEN=<secret> DB_PASS=<secret> SECRET_KEY_BASE=<secret>",
        ),
        ("AZURE_OPENAI_KEY=0f3a77c199aa0f3a77c1", "AZURE_OPENAI_KEY=<secret>"),
        ("X-Vault-Token: s.Zk39xQ", "X-Vault-Token: <secret>"),
        (
            "run --token=Zk39xQ --password hunter --api-key 'a b' -v",
            "run --token=<secret> --password <secret> --api-key '<secret>' -v",
        ),
        ("curl -u admin:hunter x", "curl -u admin:<secret> x"),
        ("CREATE USER a WITH PASSWORD 'hunter';", "CREATE USER a WITH PASSWORD '<secret>';"),
        ("Authorization: ApiKey Zk39xQ", "Authorization: ApiKey <secret>"),
        ("Cookie: theme=dark; sessionid=abc\nHost: x", "Cookie: <secret>\nHost: x"),
        ("password=b'abc' pwd=SecretStr('abc')", "password=b'<secret>' pwd=SecretStr('<secret>')"),
        ("password=ab&cd&user=ann", "password=<secret>&user=ann"),
        ('[["Authorization", "Basic dXNlcjpwYXNz"]]', '[["Authorization","Basic <secret>"]]'),
        ("[(b'x-api-key', b'Zk39xQZk39')]", "[(b'x-api-key', b'<secret>')]"),
        ("{'name': 'DB_PASSWORD', 'value': 'abc'}", "{'name': 'DB_PASSWORD', 'value': '<secret>'}"),
        ("- name: DB_PASSWORD\n  value: abc\n", "- name: DB_PASSWORD\n  value: <secret>\n"),
        ('{"Name": "api_keys", "Value": "a"}', '{"Name":"api_keys","Value":"<secret>"}'),
        ('{"password1": "a", "SecretString": "a"}', '{"password1":"<secret>","SecretString":"<secret>"}'),
        ('os.environ["API_KEY"] = "abc"', 'os.environ["API_KEY"] = "<secret>"'),
        ('api_key: str = "abc"; apiKey := "abc"', 'api_key: str = "<secret>"; apiKey := "<secret>"'),
        ('cut {"password":\n "abc", ', 'cut {"password":\n "<secret>", '),
        ("https://Zk39xQZk39xQZk39xQZk39@git.test/a", "https://<secret>@git.test/a"),
        ("postgres://u:ab/cd@h/db", "postgres://u:<secret>@h/db"),
        ("<password>abc</password>", "<password><secret></password>"),
        ("-----BEGIN " + "PRIVATE KEY-----\nMIIE cut", "<private_key>"),
        ('{"Password": 1234, "client_secret": ["a"]}', '{"Password":"<secret>","client_secret":["<secret>"]}'),
        ('{"headers": {"X-Api-Key": "a\\"b"}}', '{"headers":{"X-Api-Key":"<secret>"}}'),
        ('{"password"\n : "abc"}', '{"password":"<secret>"}'),
        ('{"url": "ftp:\\/\\/ann:pw@host"}', '{"url":"ftp://ann:<secret>@host"}'),
        ('[{"name": "password", "value": "abc"}]', '[{"name":"password","value":"<secret>"}]'),
    ],
)
def test_secrets_are_detected_by_context(text, expected):
    assert replace_masks_with_kinds(redact_attribute(text)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "a task-force-management-review-of-the-quarter",
        "Bearer authentication is used by the bearer of bad news.",
        "Your password is too short. New password: must have ten letters.",
        "PWD=/home/app PRIMARY_KEY=id boarding_pass=BP-1 docker run -u 1000:1000",
        '{"token": "USDC", "prior_authorization": {"id": "PA-1"}, "fields": ["password", "user_id"]}',
        "Unexpected token: EOF\nPassword: required",
        "def f(password=None): token = get_token(user); api_key = self.api_key",
        "required: ['password', 'username'], the secret 'sauce' is in a cookie: flour and sugar",
        '<function=update_password>{"user": "ann"}</function>',
        "http://localhost:8080/users/@ann",
        "Prior authorization: approved by the insurer",
        "http://localhost:8080/a?mail=ann@example.com",
        "http://localhost:8080?mail=ann@example.com",
        '{"max_tokens": 5, "next_page_token": "abc", "password": null, "secret": false}',
        '{"properties": {"password": {"type": "string", "minLength": 8}}, "required": ["password"]}',
        "ann@example.com, +44 20 7946 0958",
    ],
)
def test_non_secret_text_is_unchanged(text):
    assert redact_attribute(text) == text


@pytest.mark.parametrize("key", ["password", "db.password", "http.request.header.authorization", "access_token"])
def test_an_attribute_is_masked_by_its_key(key):
    assert (
        replace_masks_with_kinds(redact_attribute("swordfish", key))
        == replace_masks_with_kinds(redact_attribute(1234, key))
        == "<secret>"
    )


@pytest.mark.parametrize(
    ("key", "masked"), [("token", True), ("vault.request_token", True), ("next_page_token", False)]
)
def test_token_is_masked_except_pagination_tokens(key, masked):
    assert (replace_masks_with_kinds(redact_attribute("Zk39xQ", key)) == "<secret>") is masked
    assert redact_attribute("Zk39xQ", key, create_intake(keep_keys=[key])) == "Zk39xQ"


@pytest.mark.parametrize("name", ["password", "X-Api-Key", "token", "STRIPE_KEY", "auth"])
@pytest.mark.parametrize("repeat_count", [1, 20])
def test_structured_name_and_value_are_masked(name, repeat_count):
    secret = "YW5uOlprMzl4UTdw" + "Wms5eFE3" * repeat_count  # Basic credentials, which `auth` requires.
    for value in ({name: secret}, [[name, secret]], {"name": name, "value": secret}, {"Value": secret, "Key": name}):
        assert secret[:24] not in str(redact_attribute(value)), value


@pytest.mark.parametrize("padding_length", [0, 7000])
def test_secret_is_masked_at_any_index_of_a_batch(padding_length):
    for secret_index in range(35):
        trace = Trace()
        notes = [KEY if index == secret_index else "clean" for index in range(35)]
        spans = [trace.add_span("s", {"note": note, "text": "a " * padding_length * (note == KEY)}) for note in notes]
        *records, _, _ = get_stored_records(serialize_request(spans))
        assert [index for index, record in enumerate(records) if b"[REDACTED:openai_key" in record] == [secret_index]


def test_every_field_is_redacted():
    trace = Trace(KEY, attributes={KEY: 1, "list": [KEY], "map": {KEY: {"password": "hunter2"}}, "raw": KEY.encode()})
    span = trace.add_span(f"GET {KEY}", error=f"bad key {KEY}")
    span.trace_state = KEY
    span.events.add(name=KEY, attributes=to_key_values({"exception.message": KEY}))
    span.links.add(attributes=to_key_values({"password": "hunter2"}))
    record = build_log_record(span, "gen_ai.user.message", {"api_key": "hunter2"}, {"content": KEY})
    parts = get_stored_records(serialize_request(trace.spans, resource={"process.command_args": ["--key", KEY]}))
    parts += get_stored_records(build_logs_request([record]).SerializeToString(), "logs")
    assert len(parts) == 7
    assert not [part for part in parts if KEY.encode() in part or b"hunter2" in part]


def test_equal_secrets_get_equal_masks_under_one_key():
    assert (
        redact_attribute(KEY)
        == redact_attribute(KEY, "api_key")
        == redact_attribute(f"Bearer {KEY}", "authorization").split()[1]
    )
    assert redact_attribute("hunter2", "password") in redact_attribute("mysql://root:hunter2@db")
    assert (
        len(
            {
                redact_attribute(KEY),
                redact_attribute(KEY + "x"),
                redact_attribute(KEY, intake=create_intake("another key")),
            }
        )
        == 3
    )


@pytest.mark.parametrize(("passwords", "expected"), [("aaa", [("warn", 3)]), ("abc", [])])
def test_masked_arguments_remain_comparable(passwords, expected):
    trace = Trace("s")
    for password in passwords:
        trace.add_tool_span("log_in", {"password": password}, {"ok": False})
    assert summarize_findings(evaluate_session(trace), "retry_loop") == expected


def test_custom_patterns_keys_personal_data_and_hashes_apply():
    intake = create_intake(
        patterns={"record": r"^MRN-\d{6}\b", "pin": r"pin é(\d+)"},
        keys=["ssn"],
        personal=["email", "phone", "card"],
        hash_attributes=["user.id"],
    )
    text = "MRN-123456 ann@example.com +44 20 7946 0958 (555) 010-4477, 4111 1111 1111 1111 pin é42"
    assert (
        replace_masks_with_kinds(redact_attribute(text, intake=intake))
        == "<record> <email> <phone> <phone>, <card> pin é<pin>"
    )
    assert "1111" not in redact_attribute("till 2028 4111 1111 1111 1111", intake=intake)
    assert (
        replace_masks_with_kinds(redact_attribute(json.dumps({"ssn": "1", "a": "pin é42"}), intake=intake))
        == '{"ssn":"<secret>","a":"pin é<pin>"}'
    )
    assert replace_masks_with_kinds(redact_attribute(8841, "user.id", intake)) == "<hashed>"
    exempt = "on 2026-10-20 10:00, order 4111111111111112, call 1800000000123"
    assert redact_attribute(exempt, intake=intake) == exempt


@pytest.mark.parametrize(
    ("pattern", "secret", "is_prefiltered"),
    [
        (r"^\bMRN-\d{6}\b$", "MRN-123456", True),
        (r"(?i)acct[-_ ][A-Z0-9]+", "ACCT 7x", True),
        (r"id=\d+", "id=7", False),
        (r"id[+]\d+", "id+7", False),
        (r"id.\d+", 'id"7', False),
        (r"id[ -z]\d+", 'id"7', False),
        (r"id[A-z]\d+", "id\\7", False),
        (r"id\s\d+", "id\n7", False),
    ],
)
def test_custom_pattern_matches_in_json_with_or_without_prefilter(pattern, secret, is_prefiltered):
    assert (derive_hint(pattern) is not None) is is_prefiltered
    text = json.dumps([{"content": json.dumps({"note": secret})}])
    [message] = json.loads(redact_attribute(text, intake=create_intake(patterns={"own": pattern})))
    assert replace_masks_with_kinds(message["content"]) == '{"note":"<own>"}'


def test_secret_is_masked_before_truncation():
    assert "Ab3d" not in redact_attribute(f"use {KEY} and more", intake=create_intake(max_value_size=20))


words = st.sampled_from([*KEYS.values(), "password", "token", "=", ": ", " ", '"', "\\", "\n", "{", "Bearer ", "é"])
texts = st.lists(words | st.text(max_size=4), max_size=6).map(" ".join)
documents = st.recursive(
    texts | st.integers() | st.none(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3) | inner.map(json.dumps),
    max_leaves=8,
)


@given(st.lists(documents, max_size=3))
def test_masking_json_is_valid_complete_and_idempotent(document):
    masked = redact_attribute(json.dumps(document))
    assert len(json.loads(masked)) == len(document)
    assert not [key for key in KEYS.values() if key[-14:-4] in masked and "\n" not in key]
    assert "MIIEow" not in masked
    assert "REDACTED" not in MASK.sub("", redact_attribute(masked))


LONG = "filler " * 1500
keys = st.sampled_from(["password", "next_token", "name", "key", "value", "properties", "user.id", "rows"])
long_documents = st.recursive(
    keys | texts | st.sampled_from([LONG, "Tr0ub4dor&3", 4111111111111111, None]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(keys, inner, max_size=3)
        | inner.map(lambda item: [*[LONG[:200]] * 45, item])
        | inner.map(json.dumps)
    ),
    max_leaves=6,
)
STRICT = Redactor(
    convert_settings({"personal": ["card"], "hash_attributes": ["user.id"]}, RedactionSettings), "key"
).masker


@settings(max_examples=400)
@given(long_documents)
@example(["password", f"Tr0ub4dor&3{LONG}".replace(" ", "9")])
@example({"name": "password", "value": [LONG]})
@example({"password": {"old": LONG}, "user.id": [LONG]})
@example({"properties": {"password": {"description": LONG}}})
def test_split_masking_equals_whole_document_masking(document):
    assert json.loads(STRICT.mask_value(json.dumps([document]))) == STRICT.mask_value([document])


attribute_values = st.recursive(
    texts | st.integers(-(2**63), 2**63 - 1) | st.floats() | st.booleans() | texts.map(str.encode) | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=8,
)


@given(texts, attribute_values)
def test_attribute_of_any_type_is_stored_redacted(key, value):
    record, _, _ = get_stored_records(serialize_request([Trace().add_span("s", {key: value})]))
    assert not [secret for secret in KEYS.values() if secret[-14:-4].encode() in record and "\n" not in secret]


@pytest.mark.parametrize("depth", [50, 400, 5000])
@pytest.mark.parametrize(("opening", "closing"), [('[{"a":', "}]"), ("[", "]"), ('{"a":', "}")])
def test_key_is_masked_at_any_json_depth_and_length(depth, opening, closing):
    text = opening * depth + json.dumps(f"{LONG * 10}{KEY}") + closing * depth
    assert replace_masks_with_kinds(redact_attribute(text)) == text.replace(KEY, "<openai_key>")


def create_escaping_encoder(characters):
    """Returns an encoder that escapes `characters`, as the JSON encoders of PHP, .NET and Gson do."""
    escapes = {ord(character): "\\/" if character == "/" else f"\\u{ord(character):04X}" for character in characters}
    return lambda value: json.dumps(value).translate(escapes)


@pytest.mark.parametrize(
    "encode",
    [json.dumps, create_escaping_encoder("/"), create_escaping_encoder("+&'<>`"), create_escaping_encoder("=&'<>")],
)
@pytest.mark.parametrize(
    "text",
    [
        "postgres://app:pä/ss&W'0rd=@db/x",
        "postgres://zoë:hunter2@db/x",
        "Bearer a/b+c=1234/5678",
        "https://hooks.slack" + ".com/services/T0AB/B0CD/0123456789abcdef",
        "whsec" + "_ab/cd+ef0123456789ABCDEF01==",
        "curl --user=admin:hunter x",
        "curl -u 'zoë:hunter' x",
        "password=ab/cd+e",
        "{'password': 'hunter'}",
        "<password>hunter</password>",
        "+44 20 7946 0000",
    ],
)
def test_secret_is_masked_under_any_json_escaping(text, encode):
    masker = Redactor(convert_settings({"personal": ["phone"]}, RedactionSettings), "key").masker
    assert (masked := masker.mask_value(text)) != text
    [message] = json.loads(masker.mask_value(encode([{"content": encode({"note": text})}])))
    assert json.loads(message["content"]) == {"note": masked}
