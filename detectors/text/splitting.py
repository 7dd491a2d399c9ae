"""Splits a message into sentences, out of the Markdown or JSON around them. Each is a substring of the message."""

import re

_FENCE = "```"
_THINKING = re.compile(r"<(think|thinking|reasoning|scratchpad)>.*?(?:</\1>|\Z)", re.DOTALL)
_JSON_START = re.compile(r'(?:json)?\s*(?:\[\s*)?\{\s*"')
_JSON_MEMBER = re.compile(r'"((?:[^"\\]|\\.)*+)"?(?:\s*+:\s*+(true|false|"(?:[^"\\]|\\.)*+"?|[-\d.]++))?', re.DOTALL)
_NOT_ABBREVIATION = (
    r"(?<!\b[A-Z]\.)(?<!\b[DMS][rst]\.)(?<!\b(?:Mrs|Sra|Dra)\.)(?<!\b(?:No|Nr)\.)(?<!\.[mg]\.)(?<! [vp]\.)"
    r"(?<!\b(?:Jan|Feb|Aug|Sep|Oct|Nov|Dec)\.)(?<!\s\d\.)(?<!\s[0-3]\d\.)(?<!^\d\.)"
)
_BOUNDARY = re.compile(
    r"\n|\\n| (?<=[.!?*”\")] )"  # One test rejects an ordinary space.
    rf"(?:(?<=[.!?] )(?<={_NOT_ABBREVIATION} )|(?<=[.!?]\*\* )|(?<=[.!?][”\")] )(?=[A-Z])"
    r"|(?<=\d\. )(?=(?:I|We|You|Your|The|It|Is|If|Let|Please|Would|Do|An?|Anything)\b))"
)
_CJK_END = re.compile(r"([。！？])(?![」”])")
_QUOTED_LINE = re.compile(r'^[ \t]*+>.*|(?:^|(?<=[*:] ))[ *_]*+["“„«「][^"“”»」\n]{15,}+["”“»」]', re.MULTILINE)
_TAG = re.compile(r"</?[a-z_]{3,20}>")
_HAS_QUOTE = re.compile('[>"“„«「]').search
_MAX_FIELD_CHARS = 40


def split_sentences(message: str) -> list[str]:
    """Omits code blocks, quoted messages and the model's reasoning."""
    visible = _THINKING.sub("\n", message) if "<" in message else message
    sentences: list[str] = []
    for index, part in enumerate((message if visible.isspace() else visible).split(_FENCE)):
        if "{" in part and _JSON_START.match(part):
            sentences += _split_json(part)
        elif index % 2 == 0:
            sentences += _split_prose(part)
    return sentences


def _split_prose(text: str) -> list[str]:
    if _HAS_QUOTE(text):
        text = _QUOTED_LINE.sub("\n", _TAG.sub("\n", text))
    if not text.isascii():
        text = _CJK_END.sub("\\1\n", text)
    return [sentence for piece in _BOUNDARY.split(text) if (sentence := piece.strip())]


def _split_json(document: str) -> list[str]:
    """A member with a short value is one sentence, with its key."""
    sentences = []
    for match in _JSON_MEMBER.finditer(document):
        value = match[2] or ""
        if value and len(value) <= _MAX_FIELD_CHARS and value.count(" ") < 2 and value[-2:] not in ('."', '!"'):
            sentences.append(match[0])
        elif value or not match[1].isidentifier():
            sentences += _split_prose(value.strip('"') or match[1])
    return sentences
