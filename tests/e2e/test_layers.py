"""Dependencies point one way. docs/development.md has the picture."""

import graphlib
import re

from harness import ROOT

COMMON = {"base", "gres", "wire", "gres_pb", "auth", "render", "agent_ipc"}

# What each folder may include, beside itself. The longest name that fits a file holds.
ALLOWED = {
    "common/base": set(),
    "common/gres": {"base"},
    "common/wire": {"base"},
    "common/render": {"base", "gres", "wire"},
    "common/gres_pb": {"base", "gres", "wire"},
    "common/auth": {"base", "gres", "wire"},
    "common/agent_ipc": {"base", "gres", "wire"},
    "agent": COMMON,
    "aggregator": COMMON | {"aggregator/core"},
    "aggregator/core": {"base", "gres", "wire", "gres_pb", "auth"},
    "client/lib": {"base", "gres", "wire"},
    "client/cli": COMMON,
    "client/examples": set(),
}
PURE = ("common/gres", "aggregator/core")
IMPURE = re.compile(r"\b(clock_now|log_\w+|zmq_\w+|zsock_\w+|f?open|file_read\w*|getenv|time)\(")
SOURCES = [
    path
    for top in ("agent", "aggregator", "client", "common")
    for path in (ROOT / top).rglob("*.[ch]")
]


def layer_of(path):
    return max((name for name in ALLOWED if path.is_relative_to(ROOT / name)), key=len)


def included_by(path):
    for name in re.findall(r'^#include "(.*\.h)"', path.read_text(), re.MULTILINE):
        bases = path.parent, ROOT / path.relative_to(ROOT).parts[0], ROOT / "common"
        yield next((base / name).resolve() for base in bases if (base / name).exists())


def test_each_layer_includes_only_those_below_it():
    edges = {
        (path, layer_of(path), layer_of(header)) for path in SOURCES for header in included_by(path)
    }
    assert len(edges) > len(SOURCES)
    assert [(str(path), other) for path, own, other in edges
            if other != own and other.removeprefix("common/") not in ALLOWED[own]] == []


def test_the_logic_has_no_socket_clock_or_file():
    assert IMPURE.search((ROOT / "aggregator/server.c").read_text())
    assert [
        str(path) for path in SOURCES if layer_of(path) in PURE and IMPURE.search(path.read_text())
    ] == []


CORE = ROOT / "aggregator/core"
# A folder of the core may use only those before it. The files at its top come last.
CORE_ORDER = ["cluster", "alloc", "placement", "claims", "usage", "findings", "stream", "query",
              "core"]
DOOR = {"core.h", "alloc/drain.h", "alloc/update.h", "alloc/slurm_snapshot.h", "claims/write.h",
        "alloc/job_lookup.h", "alloc/kubernetes_objects.h", "cluster/job_alias.h",
        "claims/leadership.h", "cluster/policy.h", "query/answer.h", "stream/pub_batch.h",
        "cluster/hash.h", "cluster/hash_map.h", "cluster/prefetch.h", "usage/records.h",
        "usage/day_use.h", "usage/job_summary.h", "usage/report.h", "usage/series.h",
        "usage/simulated_past.h", "usage/fault_records.h", "usage/laggards.h"}
COMMENT_OR_STRING = re.compile(r'/\*.*?\*/|\'(?:\\.|[^\'\\])\'|"(?:\\.|[^"\\])*"', re.DOTALL)
PUBLIC_FUNCTION = re.compile(r"^(?!static)(?:\w[\w *]*[ *])?([a-z]\w+)\([^;{}]*\)\n\{", re.M)


def code_of(path):
    return COMMENT_OR_STRING.sub("", path.read_text())


def dependencies():
    """For each file, the files that it includes and those whose functions it names."""
    code = {path: code_of(path) for path in SOURCES}
    defined = [(name, path) for path in SOURCES if path.suffix == ".c"
               for name in PUBLIC_FUNCTION.findall(code[path]) if name != "main"]
    graph = {}
    for path in SOURCES:
        # A header may declare functions for other files to define, which is no use of them.
        names = set(re.findall(r"(?<![.>\w])\w+", code[path])) if path.suffix == ".c" else set()
        own = set(re.findall(r"^static [^(=]*?(\w+)\(", code[path], re.MULTILINE))
        program = path.relative_to(ROOT).parts[0]
        names -= own
        graph[path] = set(included_by(path)) | {
            other for name, other in defined
            if name in names and other.relative_to(ROOT).parts[0] == program}
    return graph


def test_no_files_depend_on_each_other_in_a_circle():
    modules = {}
    for path, used in dependencies().items():
        own = path.with_suffix("")
        # A file may include another module's header for the prototypes of its own functions.
        used -= {other for other in used if other.suffix == ".h" and other.parent == path.parent
                 and not path.with_suffix(".h").exists()
                 and any(f"{name}(" in code_of(other)
                         for name in PUBLIC_FUNCTION.findall(code_of(path)))}
        modules.setdefault(own, set()).update({other.with_suffix("") for other in used} - {own})
    assert CORE / "query/forget" in modules[CORE / "query/admin"]
    graphlib.TopologicalSorter(modules).prepare()  # Its CycleError lists the circle.


def test_the_folders_of_the_core_depend_one_way():
    edges = [(path, other) for path, used in dependencies().items() for other in used
             if path.is_relative_to(CORE) and other.is_relative_to(CORE)]
    assert len(edges) > 100
    assert [(str(path), str(other)) for path, other in edges
            if CORE_ORDER.index(other.parent.name) > CORE_ORDER.index(path.parent.name)] == []


def test_the_core_has_one_door():
    used = {header for path in SOURCES if not path.is_relative_to(CORE)
            for header in included_by(path) if header.is_relative_to(CORE)}
    assert used == {CORE / "core.h"}
    exported = list(used)
    for path in exported:
        exported += [header for header in included_by(path) if header.is_relative_to(CORE)]
    assert {str(path.relative_to(CORE)) for path in exported} == DOOR


def test_only_the_allocation_sources_know_slurm():
    knowing = {path.parent.name for path in SOURCES if path.is_relative_to(CORE)
               if "slurm" in path.read_text().replace("reply->slurm_", "").lower()}
    assert knowing == {"alloc"}
