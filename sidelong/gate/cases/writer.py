"""Appends a case to a file without changing its existing bytes."""

import fcntl
import io
import re
import sys
import textwrap
from pathlib import Path

from ruamel.yaml import YAML
from ruamel.yaml.representer import RoundTripRepresenter

from detectors.registry import load_detectors
from sidelong.config import Config
from sidelong.gate.cases.model import Case, Document
from sidelong.gate.cases.normalization import normalize_document
from sidelong.gate.cases.reader import JSON_LINES_SUFFIXES, YAML_SUFFIXES, CaseReader, CasesError
from sidelong_common.errors import DuplicateIdError, UsageError
from trajectory.values import to_text


def create_case_reader(config: Config) -> CaseReader:
    return CaseReader(config.gate.columns, [detector.name for detector in load_detectors(config)])


def append_case(path: Path, document: Document, config: Config) -> Case:
    """Verifies that the new content parses back to `document` before writing. Raises UsageError."""
    if path.suffix.lower() not in (*YAML_SUFFIXES, *JSON_LINES_SUFFIXES):
        raise UsageError(f"{path}: a case is added to a file that ends in .yaml or .jsonl")
    reader = create_case_reader(config)
    try:
        [new_case] = reader.parse(path.with_suffix(".jsonl"), to_text(document))
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            text = file.read().decode("utf-8-sig")
            existing_cases = reader.parse(path, text)
            for existing in existing_cases:
                if existing.case.id == new_case.case.id:
                    message = f"{existing.location}: there is a case {new_case.case.id} already; --id gives another"
                    raise DuplicateIdError(message, new_case.case.id)
            addition = _format_addition(path, text, document)
            expected = [*(existing.document for existing in existing_cases), normalize_document(document, {}, False)]
            if _try_parse_documents(reader, path, text + addition) != expected:
                raise UsageError(f"{path}: cannot append a case; write the file as a list with `- ` before each case")
            file.write(addition.encode())
    except CasesError as error:
        raise UsageError(*error.args) from error
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UsageError(f"{path}: it is not text in UTF-8") from error
    return new_case.case


def _try_parse_documents(reader: CaseReader, path: Path, text: str) -> list[Document] | None:
    try:
        return [parsed.document for parsed in reader.parse(path, text)]
    except CasesError:
        return None


def _format_addition(path: Path, text: str, document: Document) -> str:
    separator = "\n" if text and not text.endswith("\n") else ""
    if path.suffix.lower() in YAML_SUFFIXES:
        first_item = re.search(r"^( *)-\s", text, re.MULTILINE)
        indent = first_item[1] if first_item else ""
        lines = ("\n" if text.strip() else "") + textwrap.indent(_format_yaml(document), indent)
    else:
        lines = f"{to_text(document)}\n"
    return (separator + lines).replace("\n", "\r\n" if "\r\n" in text else "\n")


def _format_yaml(document: Document) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = sys.maxsize
    yaml.Representer = _Representer
    yaml.dump([document], text)
    return text.getvalue()


class _Representer(RoundTripRepresenter):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, value: str) -> object:
        """Double-quotes a non-printable `value`, so that every kind of YAML line break is escaped."""
        return self.represent_scalar("tag:yaml.org,2002:str", value, style=None if value.isprintable() else '"')


_Representer.add_representer(str, _Representer.represent_text)
