"""What has been released stays. `./dev record` adds to the records, and never takes from them."""

import importlib
import json
import os
import re
import subprocess
import sys

import pytest

from harness import BUILD, FIXTURES, ROOT

FOLDER = FIXTURES / "compat"
RECORDING = os.environ.get("GPUROLL_RECORD")
ADVICE = "new, and not recorded yet: run ./dev record"


@pytest.fixture(scope="module")
def modules(pb):
    return [importlib.import_module(f"{path.stem}_pb2")
            for path in sorted((ROOT / "proto").glob("*.proto"))]


def check_record(name, present):
    path = FOLDER / name
    recorded = set(path.read_text().splitlines())
    if RECORDING:
        recorded |= present
        path.write_text("".join(f"{line}\n" for line in sorted(recorded)))
    assert not recorded - present, "removed or changed"
    assert not present - recorded, ADVICE


def describe(field):
    scalar = next(
        n for n in dir(field) if n.startswith("TYPE_") and getattr(field, n) == field.type
    )
    named = field.message_type or field.enum_type
    words = [field.full_name, field.number, named.full_name if named else scalar[5:].lower(),
             field.label == field.LABEL_REPEATED and "repeated",
             field.GetOptions().packed and "packed",
             field.containing_oneof and f"in {field.containing_oneof.name}"]
    return " ".join(str(word) for word in words if word)


def test_no_field_or_enum_value_is_removed_renumbered_or_retyped(modules):
    files = [module.DESCRIPTOR for module in modules]
    check_record("schema.txt", {
        describe(field) for file in files for message in file.message_types_by_name.values()
        for field in message.fields
    } | {
        f"{enum.full_name}.{value.name} {value.number}" for file in files
        for enum in file.enum_types_by_name.values() for value in enum.values})


def test_the_python_package_has_the_whole_schema(tmp_path):
    folder = ROOT / "client/python"
    subprocess.run([sys.executable, folder / "generate.py", ROOT / "proto", tmp_path], check=True)
    for name in "messages.py", "_queries.py":
        fresh, path = (tmp_path / name).read_bytes(), folder / "gpuroll" / name
        if RECORDING:
            path.write_bytes(fresh)
        stale = path.read_bytes() != fresh
        assert not stale, f"{path} is stale: run ./dev record"


def test_no_exported_symbol_disappears():
    listing = subprocess.check_output(["nm", "-D", "--defined-only", BUILD / "lib/libgpuroll.so"])
    symbols = set(re.findall(r" [^A] (\S+)", listing.decode()))
    assert all(symbol.startswith("gpuroll_") for symbol in symbols)
    check_record("symbols.txt", symbols)


def fill(message, fields):
    """Gives each field a value of its own. Inner messages stay empty; each has a record."""
    for field in fields:
        repeated, slot = field.label == field.LABEL_REPEATED, getattr(message, field.name)
        if field.message_type:
            slot.add() if repeated else slot.SetInParent()
            continue
        value = field.enum_type.values[-1].number if field.enum_type else {
            field.TYPE_STRING: f"{field.name} \u00e9", field.TYPE_BYTES: b"\0\xff",
            field.TYPE_BOOL: True, field.TYPE_DOUBLE: field.number + 0.25,
            field.TYPE_UINT64: (1 << 40) + field.number, field.TYPE_INT32: -field.number,
        }.get(field.type, field.number)
        slot.extend([value] * 2) if repeated else setattr(message, field.name, value)
    return message


def recode(cases):
    """Each case's JSON and bytes, after the C code has read it."""
    def symbol(name):
        return f"pb__{re.sub('(?<=.)([A-Z])', lambda m: '_' + m[1], name).lower()}__descriptor"
    lines = subprocess.run([BUILD / "tests/recode"], text=True, check=True, stdout=subprocess.PIPE,
                           input="".join(f"{symbol(c['message'])} {c['hex']}\n" for c in cases)
                           ).stdout.splitlines()
    return list(zip(map(json.loads, lines[::2]), lines[1::2], strict=True))


def is_within(old, new):
    """Later JSON may have more keys, and nothing else."""
    if isinstance(old, dict):
        return all(key in new and is_within(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) == len(new) and all(map(is_within, old, new))
    return old == new and type(old) is type(new)


def unrecorded(modules, cases):
    for module in modules:
        for name, descriptor in module.DESCRIPTOR.message_types_by_name.items():
            make = getattr(module, name)
            old = [make.FromString(bytes.fromhex(c["hex"])) for c in cases if c["message"] == name]
            seen = {field for message in old for field, _ in message.ListFields()}
            new = [field for field in descriptor.fields if field not in seen]
            groups = (
                [[field] for field in new] if descriptor.oneofs else [new] * (not old or bool(new))
            )
            for fields in groups:
                yield {"message": name, "hex": fill(make(), fields).SerializeToString().hex()}


def test_every_message_keeps_its_bytes_and_json(modules):
    path = FOLDER / "messages.jsonl"
    cases = [json.loads(line) for line in path.read_text().splitlines()]
    new = list(unrecorded(modules, cases))
    if RECORDING:
        cases += [case | {"json": printed} for case, (printed, _) in zip(new, recode(new))]
        path.write_text("".join(json.dumps(case) + "\n" for case in cases))
    assert RECORDING or not new, ADVICE
    for case, (printed, packed) in zip(cases, recode(cases), strict=True):
        assert packed == case["hex"] and is_within(case["json"], printed), case["message"]
