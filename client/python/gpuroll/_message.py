"""Typed, read-only views of protobuf messages.

The classes in messages.py declare their fields, and protobuf's descriptors are built from those
declarations. They go in a pool of our own, so a program may also load modules that protoc made
from the same schema. Enums are declared as numbers, because protobuf would hide a value that a
later version has added.
"""

from __future__ import annotations

import keyword
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .errors import Invalid, Refused

if TYPE_CHECKING:  # protobuf comes without types.
    descriptor_pb2: Any
    descriptor_pool: Any
    message: Any
    message_factory: Any
else:
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

M = TypeVar("M", bound="Message")
Raw = Any  # A message of protobuf's own.

_classes: dict[str, type[Message]] = {}
_enums: dict[str, dict[int, str]] = {}


class Field:
    """`shape` is "list", "map", "known" for a number that is never absent, or empty."""

    def __init__(self, number: int, kind: str, shape: str) -> None:
        self.number, self.kind, self.shape = number, kind, shape
        self.repeated = shape in ("list", "map")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name[:-1] if keyword.iskeyword(name[:-1]) and name[-1] == "_" else name

    def __get__(self, view: Message | None, owner: type) -> Any:
        if view is None:
            return self
        raw, lists = view._state
        value = getattr(raw, self.name)
        if self.repeated:
            if self.name not in lists:
                lists[self.name] = self._read_all(value)
            return lists[self.name]
        if self.shape == "known" or self.kind in _classes or raw.HasField(self.name):
            return self._read(value)
        return "" if self.kind in _enums else value if self.kind in ("string", "bytes") else None

    def __set__(self, view: Message, value: object) -> None:
        raise AttributeError(f"{self.name} cannot be changed")

    def _read(self, value: Any) -> Any:
        if self.kind in _classes:
            return wrap(_classes[self.kind], value)
        return _enums[self.kind].get(value, "unknown") if self.kind in _enums else value

    def _read_all(self, values: Any) -> Any:
        if self.shape == "list":
            return [self._read(value) for value in values]
        key = next(iter(_classes[self.kind]._fields))
        return {getattr(entry, key): entry.value for entry in values}

    def _raw_item(self, value: object) -> Any:
        if self.kind in _classes:
            if not isinstance(value, _classes[self.kind]):
                raise TypeError(f"expected a {self.kind}, found {value!r}")
            return value._state[0]
        if self.kind == "string" and not isinstance(value, str):
            raise TypeError("expected a str")
        if self.kind not in _enums:
            return value
        for number, word in _enums[self.kind].items():
            if word == value:
                return number
        raise ValueError(f"{value!r} is none of {', '.join(_enums[self.kind].values())}")

    def write(self, raw: Raw, value: Any) -> None:
        slot = getattr(raw, self.name)
        try:
            if self.shape == "map":
                parts = _classes[self.kind]._fields.values()
                for pair in dict(value).items():
                    slot.add(**{part.name: part._raw_item(each) for part, each in zip(parts, pair)})
            elif self.repeated:
                many = isinstance(value, Iterable) and not isinstance(value, (str, bytes))
                slot.extend([self._raw_item(item) for item in (value if many else [value])])
            elif self.kind in _classes:
                slot.CopyFrom(self._raw_item(value))
            else:
                setattr(raw, self.name, self._raw_item(value))
        except (TypeError, ValueError) as error:
            raise Invalid(f"{self.name}: cannot take {value!r:.100}: {error}") from None


class Message:
    """A number or a boolean that is unknown reads as None, and a text or an enum as "". A message
    that is absent reads as an empty one, which is false. An enum is a lower-case word."""

    __slots__ = ("_state",)
    _state: tuple[Raw, dict[str, Any]]  # The message, and the lists that have been read from it.
    _fields: ClassVar[dict[str, Field]] = {}
    _raw_class: ClassVar[Any]

    def __init_subclass__(cls) -> None:
        if Message in cls.__bases__:
            cls._fields = {f.name: f for f in vars(cls).values() if isinstance(f, Field)}
            _classes[cls.__name__] = cls

    def __init__(self, **fields: object) -> None:
        self._state = self._raw_class(), {}
        for name, value in fields.items():
            field = getattr(type(self), name, None)
            if not isinstance(field, Field):
                raise Invalid(f"{type(self).__name__} has no field {name!r}")
            if value is not None:
                field.write(self._state[0], value)

    def to_dict(self) -> dict[str, Any]:
        """What the command prints with --json."""
        raw, result = self._state[0], {}
        for name, field in self._fields.items():
            if field.kind != "bytes" and (field.repeated or raw.HasField(name)):
                value = getattr(raw, name)
                items = [field._read(item) for item in (value if field.repeated else [value])]
                items = [item.to_dict() if isinstance(item, Message) else item for item in items]
                result[name] = items if field.repeated else items[0]
        return result

    def __bool__(self) -> bool:
        return bool(self._state[0].ListFields())

    def __eq__(self, other: object) -> bool:
        return (isinstance(other, Message) and self._fields is other._fields
                and bool(self._state[0] == other._state[0]))

    def __reduce__(self) -> tuple[Any, ...]:
        raw = self._state[0]
        return _unpickle, (raw.DESCRIPTOR.name, raw.SerializeToString())

    def __repr__(self) -> str:
        shown = (f"{field.name}={self._fields[field.name].__get__(self, type(self))!r}"
                 for field, _ in self._state[0].ListFields())
        return f"{type(self).__name__}({', '.join(shown)})"


def _is_unknown(enum: str, value: int) -> bool:
    return value != 0 and value not in _enums[enum]


def wrap(kind: type[M], raw: Raw) -> M:
    """What a later version has added must never read as a free GPU, or as a place that fits."""
    view = kind.__new__(kind)
    view._state = raw, {}
    if kind.__name__ == "Gpu":
        if _is_unknown("State", raw.state) or _is_unknown("Reason", raw.reason):
            kind._fields["state"].write(raw, "unavailable")
    elif kind.__name__ == "FitReply" and _is_unknown("Verdict", raw.verdict):
        raw.ClearField("fits")
        raw.nodes_fitting = 0
    return view


def parse(kind: type[Message], data: bytes) -> Raw:
    try:
        return kind._raw_class.FromString(data)
    except message.DecodeError as error:
        raise Refused(f"cannot use the aggregator's {kind.__name__}: {error}") from None


def _unpickle(name: str, data: bytes) -> Message:
    return wrap(_classes[name], parse(_classes[name], data))


def copy_fields(source: Raw, kind: type[Message], but: Iterable[str] = ()) -> Raw:
    """A new message with each field of `source` that `kind` has too."""
    return kind._raw_class(**{field.name: value for field, value in source.ListFields()
                              if field.name in kind._fields and field.name not in but})


def fill(raw: Raw, fields: Mapping[str, object]) -> None:
    """Sets fields by path, as in "filter.nodes"."""
    raw.SetInParent()
    for path, value in fields.items():
        *parts, name = path.split(".")
        target = raw
        for part in parts:
            target = getattr(target, part)
        _classes[target.DESCRIPTOR.name]._fields[name].write(target, value)


def define_field(number: int, kind: str, shape: str = "") -> Any:
    return Field(number, kind, shape)


def define_enum(name: str, words: dict[int, str]) -> None:
    _enums[name] = words


def finish_schema() -> None:
    file = descriptor_pb2.FileDescriptorProto(name="gpuroll.proto", package="gpuroll")
    for name, kind in _classes.items():
        described = file.message_type.add(name=name)
        for field in kind._fields.values():
            entry = described.field.add(name=field.name, number=field.number)
            entry.label = entry.LABEL_REPEATED if field.repeated else entry.LABEL_OPTIONAL
            if field.kind in _classes:
                entry.type, entry.type_name = entry.TYPE_MESSAGE, f".gpuroll.{field.kind}"
            else:
                scalar = "int32" if field.kind in _enums else field.kind
                entry.type = getattr(entry, f"TYPE_{scalar.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    # The first came with protobuf 4.22, and the second has been removed since.
    make = (getattr(message_factory, "GetMessageClass", None)
            or message_factory.MessageFactory(pool).GetPrototype)
    for name, kind in _classes.items():
        kind._raw_class = make(pool.FindMessageTypeByName(f"gpuroll.{name}"))
