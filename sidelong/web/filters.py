"""The templates' filters."""

import io
import math
from datetime import datetime
from typing import Any

import msgspec
from markupsafe import Markup
from ruamel.yaml import YAML

from sidelong.web.text_segments import split_at_claims, split_at_evidence, split_at_length
from trajectory.model import Error
from trajectory.values import to_text

UNKNOWN = "–"


def format_number(number: float | None) -> str:
    if number is None:
        return UNKNOWN
    for size, unit in ((1e9, "B"), (1e6, "M")):
        if number >= size:
            return f"{number / size:,.1f}{unit}"
    return f"{number:,.0f}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_usd(amount: float | None) -> str:
    if amount is None:
        return "no price"
    decimals = min(8, 1 - math.floor(math.log10(amount))) if 0 < amount < 0.1 else 2
    return f"${amount:,.{decimals}f}"


def format_percent(count: float, total: float) -> str:
    if 0 < count < total / 2000:
        return "<0.1%"
    return f"{100 * count / total:.1f}".removesuffix(".0") + "%" if total else UNKNOWN


def format_duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    units = ((86400, "d"), (3600, "h"), (60, "min"), (1, "s"), (1e-3, "ms"))
    size, unit = next(((size, unit) for size, unit in units if seconds >= size), (1e-6, "µs"))
    return f"{seconds / size:,.{int(seconds < 100 * size)}f}".removesuffix(".0") + f" {unit}"


def format_time(iso_time: str | None, time_format: str = "%d %b %H:%M:%S") -> str:
    return datetime.fromisoformat(iso_time).strftime(time_format).lstrip("0") if iso_time else UNKNOWN


def format_identifier(name: str) -> str:
    return name.replace("_", " ")


def escape_bidi_overrides(value: Any) -> Any:
    """U+202D and U+202E make a browser reorder all the text that follows them."""
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return value.replace("\u202d", "[U+202D]").replace("\u202e", "[U+202E]") if is_text else value


def truncate_value(value: Any, max_length: int) -> str:
    text = to_text(value)
    return text if len(text) <= max_length else f"{text[:max_length]}…"


def format_json(value: Any) -> str:
    return value if isinstance(value, str) else msgspec.json.format(to_text(value), indent=2)


def format_error(error: Error) -> str:
    return ": ".join(filter(None, (error.kind, error.message))) or "no message"


def format_yaml(value: Any) -> str:
    file, writer = io.StringIO(), YAML(typ="safe")
    writer.default_flow_style, writer.representer.sort_base_mapping_type_on_output = False, False
    writer.dump(value, file)
    return file.getvalue()


def compute_axis_max(max_value: int) -> int:
    """Round `max_value` up to an even, round number."""
    step: int = 2 * 10 ** max(0, len(str(max_value // 2)) - 1)
    return max(1, math.ceil(max_value / step)) * step


def format_svg_length(value: float | None, total: float | None) -> str:
    return f"{min(100.0, 100 * value / total) if value and total else 0:.2f}%"


FILTERS = (
    *(format_number, format_usd, format_percent, format_duration, format_time, format_identifier, truncate_value),
    *(format_count, format_error, format_json, format_yaml, compute_axis_max, format_svg_length),
    *(to_text, split_at_claims, split_at_evidence, split_at_length),
)
