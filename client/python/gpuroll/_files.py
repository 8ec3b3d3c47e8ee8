"""Reads client.conf, which is in libconfig's syntax, and the files of keys."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from .errors import BadSettings

_SETTINGS = {"aggregators": list, "streams": list, "keys": str, "identity": str, "insecure": bool,
             "timeout": str, "cuda_ordinals": bool}
_EXPECTED = {list: 'strings, as in ["a", "b"]', str: "a string in double quotes",
             bool: "true or false"}
_TOKEN = re.compile(r'(\s+|#.*|//.*|/\*[\s\S]*?\*/)|"(?:[^"\\\n]|\\.)*"|/\*|[\w*.+-]+|.', re.ASCII)
_ESCAPE = re.compile(rb'\\([xX][0-9a-fA-F]{2}|[\\"nrtf])')
_MISTAKES = {'"': "a quote on this line is never closed", "/*": "this /* comment is never closed",
             "@": "@include is not supported; use one file"}
_KEY_LINE = re.compile(r'([^=]*)=\s*"([^"]*)"\s*(#.*)?')
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"


def _read_text(path: str, max_bytes: int) -> str:
    try:
        with open(path, "rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise BadSettings(f"cannot read {path}: {error.strerror}") from None
    if len(data) > max_bytes:
        raise BadSettings(f"{path}: it is larger than {max_bytes} bytes")
    if b"\0" in data:
        raise BadSettings(f"{path}:1: it has NUL bytes; save the file as UTF-8 text")
    return re.sub("\r\n?", "\n", data.decode("utf-8-sig", "surrogateescape"))


def _unescape(match: re.Match[bytes]) -> bytes:
    return match[0].replace(b"X", b"x").decode("unicode_escape").encode("latin-1")


class _SettingsParser:
    def __init__(self, path: str) -> None:
        self.path, self.line = path, 1
        self.tokens = self.scan(_read_text(path, 1 << 20))
        self.token = next(self.tokens)

    def scan(self, text: str) -> Iterator[str]:
        line = 1
        for match in _TOKEN.finditer(text):
            if not match[1]:
                self.line = line
                if match[0] in _MISTAKES:
                    raise self.mistake(_MISTAKES[match[0]])
                yield match[0]
            line += match[0].count("\n")
        yield ""

    def mistake(self, cause: str) -> BadSettings:
        return BadSettings(f"{self.path}:{self.line}: {cause}")

    def take(self, *tokens: str) -> bool:
        if self.token not in tokens:
            return False
        self.token = next(self.tokens)
        return True

    def string(self, name: str) -> str:
        if not self.token.startswith('"'):
            raise self.mistake(f"{name}: expected {_EXPECTED[_SETTINGS[name]]}")
        data = _ESCAPE.sub(_unescape, self.token[1:-1].encode(errors="surrogateescape"))
        text = data.decode(errors="surrogateescape")
        if not text or re.search("[\0-\x1f\x7f-\x9f\udc80-\udcff]", text):
            raise self.mistake(f"{name}: the string is empty, or is not printable UTF-8")
        self.take(self.token)
        if self.token.startswith('"'):
            raise self.mistake("two strings in a row; is a comma missing?")
        return text

    def value(self, name: str) -> Any:
        if _SETTINGS[name] is bool:
            word = self.token.lower()
            if word not in ("true", "false"):
                raise self.mistake(f"{name}: expected {_EXPECTED[bool]}")
            self.take(self.token)
            return word == "true"
        if _SETTINGS[name] is str:
            return self.string(name)
        end = "]" if self.take("[") else ")" if self.take("(") else None
        items = [] if self.token == end else [self.string(name)]
        while end and not self.take(end):
            if not self.take(","):
                raise self.mistake(f"{name}: expected a comma or {end}")
            items.append(self.string(name))
        return items


def read_settings(path: str) -> tuple[dict[str, Any], dict[str, str]]:
    """The value of each setting, and "FILE:LINE: NAME" for each."""
    parser, values, places = _SettingsParser(path), {}, {}
    while name := parser.token:
        if name not in _SETTINGS:
            near = difflib.get_close_matches(name[:100], _SETTINGS, 1)
            raise parser.mistake(f"unknown setting {name[:100]!r}; " + (
                f"did you mean {near[0]!r}?" if near else f"expected {', '.join(_SETTINGS)}"))
        if name in places:
            raise parser.mistake(f"{name} is given twice")
        places[name] = f"{path}:{parser.line}: {name}"
        if not (parser.take(name) and parser.take("=", ":")):
            raise parser.mistake(f"{name}: expected =")
        values[name] = parser.value(name)
        parser.take(";", ",")
    return values, places


class Key(NamedTuple):
    path: str
    public: str
    secret: str

    def __repr__(self) -> str:  # A traceback with its variables must not show the secret.
        return f"Key({self.path!r})"


def _is_z85(text: str) -> bool:
    return len(text) == 40 and set(text) <= set(_Z85) and all(
        sum(_Z85.index(digit) * 85 ** (4 - i) for i, digit in enumerate(text[at:at + 5])) < 1 << 32
        for at in range(0, 40, 5))


def read_key(path: str, secret: bool) -> Key:
    values: dict[str, str] = {}
    for number, line in enumerate(map(str.strip, _read_text(path, 256 << 10).split("\n")), 1):
        if line in ("", "metadata", "curve") or line.startswith("#"):
            continue
        match = _KEY_LINE.fullmatch(line)
        name = match[1].strip() if match else ""
        if not match or name not in ("role", "nodes", "public-key", "secret-key"):
            raise BadSettings(
                f'{path}:{number}: expected role, nodes, public-key or secret-key = "VALUE"')
        if name in values:
            raise BadSettings(f"{path}:{number}: {name} is given twice")
        if name.endswith("-key") and not _is_z85(match[2]):
            raise BadSettings(f"{path}:{number}: {name} is not 40 characters of Z85")
        values[name] = match[2]

    for name in ["public-key"] + ["secret-key"] * secret:
        if name not in values:
            raise BadSettings(f"{path}: it has no {name}")
    if not secret and "secret-key" in values:
        raise BadSettings(f"{path}: it holds a secret-key, where only the public one belongs")
    if secret and values.get("role") != "reader" and os.stat(path).st_mode & 0o077:
        raise BadSettings(f"{path}: others can read this secret key; run `chmod 600` on it, and "
                          "replace it if someone may have read it")
    return Key(path, values["public-key"], values.get("secret-key", ""))
