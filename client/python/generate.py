#!/usr/bin/env python3
"""Writes the package's messages.py and _queries.py from the schema. `./dev record` runs it.

Usage: generate.py PROTO_FOLDER PACKAGE_FOLDER

The output is plain Python, and not protoc's, which only some versions of protobuf can load.
"""

from __future__ import annotations

import keyword
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    descriptor_pb2: Any
else:
    from google.protobuf import descriptor_pb2

# A number or a boolean is None when it is unknown. These never are, so callers need not check.
ALWAYS_KNOWN = {
    "Claim": "fence ttl_ms",
    "FreeGroup": "whole shard mps",
    "FreeReply": "whole shard mps",
    "InventoryGroup": "gpus free unavailable",
    "InventoryReply": "gpus nodes",
    "ReasonCount": "count",
    "StatusReply": "nodes nodes_fresh gpus",
}
FLATTENED = "filter", "fit"  # The fields of these parts of a request become keywords themselves.
SCALARS = {"string": "str", "bytes": "bytes", "bool": "bool", "double": "float", "float": "float"}
UNITS = {"_ms": "Duration", "_bytes": "Size"}
NOTICE = "# Made from proto/ by client/python/generate.py. Do not edit it; run ./dev record.\n"


def short_name(full_name: str) -> str:
    return full_name.removeprefix(".gpuroll.v1.").replace(".", "")


def python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) else name


def wrap(text: str, first: str, later: str) -> list[str]:
    return textwrap.wrap(text, 100, initial_indent=first, subsequent_indent=later,
                         break_on_hyphens=False)


def docstring(text: str, indent: str) -> list[str]:
    text = text.replace("\\", "\\\\")
    return wrap(f'"""{text}{" " * text.endswith(chr(34))}"""', indent, indent) if text else []


class Schema:
    def __init__(self, folder: Path) -> None:
        packed = subprocess.check_output([
            "protoc", f"-I{folder}", "--include_imports", "--include_source_info",
            "--descriptor_set_out=/dev/stdout", "gpuroll.proto"])
        self.messages: dict[str, Any] = {}
        self.enums: dict[str, Any] = {}
        self.comments: dict[str, str] = {}
        for file in descriptor_pb2.FileDescriptorSet.FromString(packed).file:
            comments = {
                tuple(place.path): " ".join(
                    f"{place.leading_comments} {place.trailing_comments}".split())
                for place in file.source_code_info.location}
            self.enums.update({enum.name: enum for enum in file.enum_type})
            for i, message in enumerate(file.message_type):
                self.add(message.name, message, (file.MESSAGE_TYPE_FIELD_NUMBER, i), comments)

    def add(self, name: str, message: Any, path: tuple[int, ...],
            comments: dict[tuple[int, ...], str]) -> None:
        self.messages[name] = message
        self.comments[name] = comments.get(path, "")
        self.enums.update({name + enum.name: enum for enum in message.enum_type})
        for i, field in enumerate(message.field):
            self.comments[f"{name}.{field.name}"] = comments.get(
                (*path, message.FIELD_FIELD_NUMBER, i), "")
        for i, inner in enumerate(message.nested_type):
            self.add(name + inner.name, inner, (*path, message.NESTED_TYPE_FIELD_NUMBER, i),
                     comments)

    def kind(self, field: Any) -> str:
        return short_name(field.type_name) or str(field.Type.Name(field.type))[5:].lower()

    def is_map(self, field: Any) -> bool:
        """A list of messages that are just a name and a value is a dict in Python."""
        entry = self.messages.get(self.kind(field))
        parts = [(part.name, self.kind(part)) for part in entry.field] if entry else []
        return field.label == field.LABEL_REPEATED and parts in (
            [(name, "string"), ("value", "string")] for name in ("key", "name"))

    def item_type(self, field: Any, prefix: str = "") -> str:
        kind = self.kind(field)
        return prefix + kind if field.type_name else SCALARS.get(kind, "int")

    def enum_lines(self, name: str) -> Iterator[str]:
        prefix = re.sub("(?<=.)([A-Z])", r"_\1", self.enums[name].name).upper() + "_"
        words = {value.number: value.name.removeprefix(prefix).lower()
                 for value in self.enums[name].value if value.number}
        yield f"{name} = Literal["
        yield from (f'    "{word}",' for word in dict.fromkeys(["", "unknown", *words.values()]))
        yield from ("]", f'define_enum("{name}", {{')
        yield from (f'    {number}: "{word}",' for number, word in words.items())
        yield from ("})", "")

    def message_lines(self, name: str) -> Iterator[str]:
        yield from ("", f"class {name}(Message):")
        yield from docstring(self.comments[name], "    ")
        yield "    __slots__ = ()"
        for field in self.messages[name].field:
            hint, shape = self.item_type(field), ""
            if self.is_map(field):
                hint, shape = "dict[str, str]", ', "map"'
            elif field.label == field.LABEL_REPEATED:
                hint, shape = f"list[{hint}]", ', "list"'
            elif hint in ("int", "float", "bool"):
                known = field.name in ALWAYS_KNOWN.get(name, "").split()
                hint, shape = (hint, ', "known"') if known else (f"{hint} | None", "")
            yield from wrap(self.comments[f"{name}.{field.name}"], "    # ", "    # ")
            yield (f"    {python_name(field.name)}: {hint} = "
                   f'define_field({field.number}, "{self.kind(field)}"{shape})')
        yield ""

    def messages_module(self) -> Iterator[str]:
        yield NOTICE + '"""The messages of the protocol, as the client returns them."""\n'
        yield "from __future__ import annotations\n\nfrom typing import Literal\n"
        yield "from ._message import Message, define_enum, define_field, finish_schema\n"
        for name in sorted(self.enums):
            yield from self.enum_lines(name)
        for name in sorted(self.messages):
            yield from self.message_lines(name)
        yield "\nfinish_schema()"

    def parameters(self, name: str, path: str = "") -> Iterator[tuple[str, str]]:
        """The path and the type of each field that a caller may set."""
        for field in self.messages[name].field:
            hint = self.item_type(field, "m.")
            if field.name in FLATTENED and field.type_name:
                yield from self.parameters(self.kind(field), f"{path}{field.name}.")
            elif self.is_map(field):
                yield path + field.name, "Mapping[str, str]"
            elif field.label == field.LABEL_REPEATED:
                yield path + field.name, f"{hint} | Iterable[{hint}]"
            elif field.name != "page_token":
                yield path + field.name, next(
                    (UNITS[unit] for unit in UNITS if field.name.endswith(unit)), hint)

    def query_lines(self, query: Any) -> Iterator[str]:
        request = self.kind(query)
        reply = "m." + next(self.kind(field) for field in self.messages["Reply"].field
                            if field.name == query.name)
        hints = dict(self.parameters(request))
        names: dict[str, str] = {}
        # Of two fields with one name, the outer keeps it, and the inner gets its part's in front.
        for path in sorted(hints, key=lambda path: path.count(".")):
            parts = re.sub(f"({'|'.join(UNITS)})$", "", path).split(".")
            name = python_name(parts[-1])
            names[path] = "_".join(parts[-2:]) if name in names.values() else name
        lines = [f"        {names[path]}: {hint} | None = None," for path, hint in hints.items()]
        positional = list(hints.values())[:1] == ["str"]
        if len(lines) > positional:
            lines.insert(positional, "        *,")

        holds = query.name == "claim"
        yield from ("", f"    def {python_name(query.name)}(", "        self,", *lines)
        yield f"    ) -> {'HeldClaim' if holds else reply}:"
        yield from docstring(
            f"{self.comments[request]} messages.{request} describes the fields.".strip(), " " * 8)
        yield "        return self." + (
            "_claim({" if holds else f'_ask("{query.name}", {reply}, {{')
        yield from (f'            "{path}": {names[path]},' for path in hints)
        yield "        })"

    def queries_module(self) -> Iterator[str]:
        yield NOTICE + '"""A method for each query."""\n\nfrom __future__ import annotations\n'
        yield textwrap.dedent("""\
            from abc import ABC, abstractmethod
            from collections.abc import Iterable, Mapping

            from . import messages as m
            from ._claims import HeldClaim
            from ._message import M
            from ._units import Duration, Size


            class Queries(ABC):
                @abstractmethod
                def _ask(self, query: str, reply: type[M], fields: Mapping[str, object]) -> M: ...

                @abstractmethod
                def _claim(self, fields: Mapping[str, object]) -> HeldClaim: ...""")
        for field in self.messages["Request"].field:
            if field.HasField("oneof_index"):
                yield from self.query_lines(field)


def main(proto: str, package: str) -> None:
    schema = Schema(Path(proto))
    for name, lines in (("messages.py", schema.messages_module()),
                        ("_queries.py", schema.queries_module())):
        Path(package, name).write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(*sys.argv[1:])
