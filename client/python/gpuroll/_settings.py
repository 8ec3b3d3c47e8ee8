"""Finds the aggregators and the keys as the command does, in common/wire/targets.c and keys.c."""

from __future__ import annotations

import ipaddress
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple, Union

from ._files import Key, read_key, read_settings
from ._units import Duration, seconds
from .errors import BadSettings, Invalid

Addresses = Union[str, Iterable[str]]
FilePath = Union[str, "os.PathLike[str]"]

SYSTEM_FOLDER = "/etc/gpuroll"
_QUERIES, _STREAM = 1, 2  # Their offsets from PORT.
_ADDRESS = re.compile(r"(tcp://)?(?:\[([^]%]+)\]|([0-9.]+)|([a-zA-Z0-9][\w.-]*))(?::([0-9]{1,9}))?",
                      re.ASCII)


class Credentials(NamedTuple):
    server: Key
    own: Key
    fallback: Key | None  # The reader's, for when `own` is a personal key that is not allowed.


class Route(NamedTuple):
    queries: list[str]
    streams: list[str]  # Empty if they cannot be derived.
    timeout: float
    credentials: Credentials | None
    beyond_loopback: bool = False  # Keys or the user allow any address.


@contextmanager
def _blaming(origin: str) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise BadSettings(f"{origin}: {error}") from None


def _may_exist(path: str) -> bool:
    """What we may not look at counts as there, so that we fail and do not go on without it."""
    try:
        os.stat(path)
    except OSError as error:
        return not isinstance(error, (FileNotFoundError, NotADirectoryError))
    return True


def _own_file(name: str) -> str | None:
    folder = os.environ.get("XDG_CONFIG_HOME", "")
    if not folder.startswith("/"):
        if "HOME" not in os.environ:
            return None
        folder = os.environ["HOME"] + "/.config"
    path = f"{folder}/gpuroll/{name}"
    return path if os.path.exists(path) else None


def _default_keys() -> str | None:
    system = f"{SYSTEM_FOLDER}/keys"
    if os.path.exists(f"{system}/aggregator.key"):
        return system
    if own := _own_file("aggregator.key"):
        return os.path.dirname(own)
    return system if _may_exist(f"{system}/aggregator.key_secret") else None


def _load_credentials(folder: str | None, identity: str | None) -> Credentials | None:
    if folder is None:
        if identity is not None:
            raise BadSettings("an identity needs a folder of keys too; name it with keys=")
        return None
    server = read_key(f"{folder}/aggregator.key", secret=False)
    reader, fallback = f"{folder}/reader.key_secret", None
    if identity is not None:
        path = identity if "/" in identity else f"{folder}/{identity}.key_secret"
    elif personal := _own_file("user.key_secret"):
        path = personal
        with suppress(BadSettings):
            fallback = read_key(reader, secret=True)
    else:
        stronger = (f"{folder}/{role}.key_secret" for role in ("admin", "controller"))
        path = next((each for each in stronger if os.access(each, os.R_OK)), reader)
    return Credentials(server, read_key(path, secret=True), fallback)


def _endpoint(address: str, offset: int, may_leave_loopback: bool) -> str:
    if address.startswith("ipc://"):
        if not 0 < len(os.fsencode(address[6:])) < 108:
            raise Invalid(f"bad address {address!r}: the socket's path is empty or too long")
        return address
    match = _ADDRESS.fullmatch(address)
    try:
        if not match or (match[1] and not match[5]):
            raise ValueError
        exact, six, four, name, port = match.groups()
        loopback = (name.lower() == "localhost" if name else
                    ipaddress.IPv4Address(four).is_loopback if four else
                    ipaddress.IPv6Address(six).is_loopback)
    except ValueError:
        raise Invalid(f"bad address {address!r}: write HOST or HOST:PORT, with an IPv6 address in "
                      "brackets") from None
    number, last = int(port or 7610), 65535 if exact else 65532
    if not 1 <= number <= last:
        raise Invalid(f"bad address {address!r}: the port must be from 1 to {last}")
    host = f"[{six}]" if six else four or ("127.0.0.1" if loopback else name)
    if not loopback and not may_leave_loopback:
        raise Invalid(f"{host} is not a loopback address, and there are no keys; make them with "
                      "`gpuroll keygen`, or on a network that you trust pass insecure=True")
    return f"tcp://{host}:{number if exact else number + offset}"


def route_to(route: Route, endpoint: str) -> Route | None:
    """For an aggregator that another has named. None if the settings would not allow it."""
    try:
        allowed = _endpoint(endpoint, _QUERIES, route.beyond_loopback)
    except Invalid:
        return None
    return route._replace(queries=[allowed], streams=[])


def _endpoints(addresses: list[str], offset: int, may_leave_loopback: bool) -> list[str]:
    if not addresses:
        raise Invalid("no aggregator address is given")
    return list(dict.fromkeys(_endpoint(each, offset, may_leave_loopback) for each in addresses))


def _split(addresses: Addresses) -> list[str]:
    text = addresses if isinstance(addresses, str) else ",".join(addresses)
    return [each for each in text.split(",") if each]


def _timeout(value: Duration) -> float:
    if not 0.001 <= seconds(value) <= 3600:
        raise Invalid(f"{value} is out of range; it must be from 1ms to 1h")
    return seconds(value)


def find_route(addresses: Addresses | None, config: FilePath | None, timeout: Duration | None,
               keys: FilePath | None, identity: FilePath | None, insecure: bool | None,
               streams: Addresses | None) -> Route:
    if config is None:
        system = f"{SYSTEM_FOLDER}/client.conf"
        config = _own_file("client.conf") or (system if _may_exist(system) else "")
    file, places = read_settings(os.fspath(config)) if config else ({}, {})

    # The file must be well formed even where an argument overrides it.
    with _blaming(places.get("timeout", "")):
        patience = _timeout(file.get("timeout", 2))
    origin, named = places.get("aggregators", ""), file.get("aggregators", ["127.0.0.1"])
    with _blaming(origin):
        _endpoints(named, _QUERIES, True)
    if timeout is not None:
        with _blaming("timeout"):
            patience = _timeout(timeout)

    if keys is None:
        keys = os.environ.get("GPUROLL_KEYS") or file.get("keys") or _default_keys()
    credentials = _load_credentials(
        None if keys is None else os.fspath(keys),
        file.get("identity") if identity is None else os.fspath(identity))
    allowed = bool(credentials or (file.get("insecure") if insecure is None else insecure))

    published = file.get("streams")
    if addresses is not None:
        origin, named, published = "addresses", _split(addresses), None
    elif variable := os.environ.get("GPUROLL_AGGREGATOR"):
        origin, named, published = "GPUROLL_AGGREGATOR", _split(variable), None
    with _blaming(origin):
        queries = _endpoints(named, _QUERIES, allowed)

    with _blaming(places.get("streams", "") if streams is None else "streams"):
        published = published if streams is None else _split(streams)
        # The stream's address cannot be derived from a ZeroMQ endpoint for the queries.
        if not published and any("://" in each for each in named):
            return Route(queries, [], patience, credentials, allowed)
        endpoints = _endpoints(published or named, _STREAM, allowed)
        if len(endpoints) != len(queries):
            raise Invalid("name one for each aggregator")
    return Route(queries, endpoints, patience, credentials, allowed)
