"""The tools that a model was offered, in any provider's shape."""

from functools import lru_cache
from typing import Any, cast

from trajectory.messages import ToolDefinition
from trajectory.otlp.spans import AttributeSource, decode_any_value, parse_value
from trajectory.values import decode_value, get_member, to_label, to_text

_SCHEMA = ("parameters", "input_schema", "inputSchema", "parameters_json_schema", "parametersJsonSchema")
_JSON_TYPES = ("string", "boolean", "integer", "number", "array", "null")  # In smolagents, `object` is any value.


def read_tool_definitions(recorded: Any) -> tuple[ToolDefinition, ...] | None:
    """Returns None if the definitions were not recorded."""
    if recorded is None:
        return None
    if type(recorded) is list and all(type(item) is str for item in recorded):
        recorded = f"[{','.join(recorded)}]"
    return _parse_definitions(to_text(recorded))


def read_tools_attribute(source: AttributeSource, key: str) -> tuple[ToolDefinition, ...] | None:
    """Parses the definitions in attribute `key`. Cached, since decoding a protobuf structure is slow."""
    if (serialised := source.get_serialised(key)) is None:
        return None
    if (last := source.cache.get(key)) is None or last[0] != serialised:  # Comparing is faster than hashing.
        last = source.cache[key] = serialised, _parse_serialised_tools(serialised)
    return cast("tuple[ToolDefinition, ...] | None", last[1])


@lru_cache(maxsize=32)
def _parse_serialised_tools(serialised: bytes) -> tuple[ToolDefinition, ...] | None:
    return read_tool_definitions(decode_any_value(parse_value(serialised)))


@lru_cache(maxsize=32)  # Every model call repeats them.
def _parse_definitions(text: str) -> tuple[ToolDefinition, ...] | None:
    if type(items := decode_value(text)) is not list:
        return None
    tools = [
        get_member(tool, "function", "toolSpec") or tool
        for item in items
        for tool in _expand_declarations(decode_value(item))
    ]
    definitions = tuple(
        ToolDefinition(str(name), to_label(tool.get("description")), _parse_schema(get_member(tool, *_SCHEMA)))
        for tool in tools
        if (name := get_member(tool, "name"))
    )
    return definitions if definitions or not items else None


def _expand_declarations(item: Any) -> list[Any]:
    """Gemini groups its tools."""
    group = get_member(item, "function_declarations", "functionDeclarations")
    return group if type(group) is list else [item]


def build_definition(name: str, description: str | None, schema: Any, arguments: Any = None) -> ToolDefinition | None:
    """Builds a definition from a tool span's schema. Some instrumentations record `arguments` as the schema."""
    parameters = _parse_schema(schema)
    if parameters and parameters != arguments and all(map(_is_input_spec, parameters.values())):
        parameters = _build_schema_from_inputs(parameters)
    return ToolDefinition(name, description, parameters) if parameters and "properties" in parameters else None


def _parse_schema(recorded: Any) -> dict[str, Any] | None:
    schema = decode_value(recorded)
    schema = get_member(schema, "json", "jsonSchema") or schema  # Bedrock's and Vercel's.
    if type(schema) is not dict:
        return None
    for key in ("properties", "$defs"):
        if type(subschemas := schema.get(key)) is dict and str in map(
            type, subschemas.values()
        ):  # CrewAI prints each one.
            schema = schema | {key: {name: decode_value(subschema) for name, subschema in subschemas.items()}}
            if any(type(inner) not in (dict, bool) for inner in schema[key].values()):
                return None
    return schema


def _is_input_spec(value: Any) -> bool:
    return type(value) is dict and type(value.get("type")) in (str, list) and type(value.get("description")) is str


def _build_schema_from_inputs(inputs: dict[str, Any]) -> dict[str, Any]:
    """Converts smolagents' input map. A nullable input is optional, and some of its types are not JSON types."""
    properties = {}
    for name, spec in inputs.items():
        types = spec["type"] if type(spec["type"]) is list else [spec["type"]]
        properties[name] = {"description": spec["description"]}
        if all(kind in _JSON_TYPES for kind in types):
            properties[name]["type"] = [*types, "null"] if spec.get("nullable") and "null" not in types else types
        if "enum" in spec and not spec.get("nullable"):
            properties[name]["enum"] = spec["enum"]
    required = [name for name, spec in inputs.items() if not spec.get("nullable")]
    return {"type": "object", "properties": properties, "required": required}
