# Made from proto/ by client/python/generate.py. Do not edit it; run ./dev record.
"""The messages of the protocol, as the client returns them."""

from __future__ import annotations

from typing import Literal

from ._message import Message, define_enum, define_field, finish_schema

Bound = Literal[
    "",
    "unknown",
    "lower",
    "upper",
]
define_enum("Bound", {
    1: "lower",
    2: "upper",
})

ComputeMode = Literal[
    "",
    "unknown",
    "default",
    "exclusive",
    "prohibited",
]
define_enum("ComputeMode", {
    1: "default",
    2: "exclusive",
    3: "prohibited",
})

Distance = Literal[
    "",
    "unknown",
    "pix",
    "pxb",
    "phb",
    "node",
    "sys",
]
define_enum("Distance", {
    1: "pix",
    2: "pxb",
    3: "phb",
    4: "node",
    5: "sys",
})

ErrorCode = Literal[
    "",
    "unknown",
    "invalid",
    "not_found",
    "refused",
]
define_enum("ErrorCode", {
    1: "invalid",
    2: "not_found",
    3: "refused",
})

FaultKind = Literal[
    "",
    "unknown",
    "application",
    "hardware",
    "other",
]
define_enum("FaultKind", {
    1: "application",
    2: "hardware",
    3: "other",
})

MapState = Literal[
    "",
    "unknown",
    "free",
    "allocated",
    "shared",
    "idle",
    "occupied",
    "failed",
    "unavailable",
]
define_enum("MapState", {
    1: "free",
    2: "allocated",
    3: "shared",
    4: "idle",
    5: "occupied",
    6: "failed",
    7: "unavailable",
})

Reason = Literal[
    "",
    "unknown",
    "stale",
    "name_clash",
    "paused",
    "hung",
    "lost",
    "faulty",
    "no_driver",
    "disabled",
    "unconfigured",
    "drained",
    "allocation_unknown",
    "starting",
    "unreadable",
    "unusable",
    "use_unknown",
    "partition_down",
    "reserved",
    "cpu_full",
    "memory_full",
    "restricted",
    "reserved_soon",
    "completing",
    "planned",
    "powered_down",
    "recovering",
    "tainted",
    "unadvertised",
]
define_enum("Reason", {
    1: "stale",
    2: "name_clash",
    3: "paused",
    4: "hung",
    5: "lost",
    6: "faulty",
    7: "no_driver",
    8: "disabled",
    9: "unconfigured",
    10: "drained",
    11: "allocation_unknown",
    12: "starting",
    13: "unreadable",
    14: "unusable",
    15: "use_unknown",
    16: "partition_down",
    17: "reserved",
    18: "cpu_full",
    19: "memory_full",
    20: "restricted",
    21: "reserved_soon",
    22: "completing",
    23: "planned",
    24: "powered_down",
    25: "recovering",
    26: "tainted",
    27: "unadvertised",
})

Recovery = Literal[
    "",
    "unknown",
    "reset",
    "reboot",
    "drain_peer_traffic",
    "drain_and_reset",
    "recover_imex_domain",
    "other",
]
define_enum("Recovery", {
    1: "reset",
    2: "reboot",
    3: "drain_peer_traffic",
    4: "drain_and_reset",
    5: "recover_imex_domain",
    6: "other",
})

Severity = Literal[
    "",
    "unknown",
    "error",
    "warning",
]
define_enum("Severity", {
    1: "error",
    2: "warning",
})

ShareKind = Literal[
    "",
    "unknown",
    "shard",
    "mps",
    "memory",
]
define_enum("ShareKind", {
    1: "shard",
    2: "mps",
    3: "memory",
})

Source = Literal[
    "",
    "unknown",
    "nvml",
    "sysfs",
    "pmu",
    "fdinfo",
    "idle_residency",
    "simulated",
]
define_enum("Source", {
    1: "nvml",
    2: "sysfs",
    3: "pmu",
    4: "fdinfo",
    5: "idle_residency",
    6: "simulated",
})

State = Literal[
    "",
    "unknown",
    "unavailable",
    "allocated",
    "shared",
    "occupied",
    "free",
]
define_enum("State", {
    1: "unavailable",
    2: "allocated",
    3: "shared",
    4: "occupied",
    5: "free",
})

Throttle = Literal[
    "",
    "unknown",
    "clock_setting",
    "power_cap",
    "hardware_slowdown",
    "sync_boost",
    "software_thermal",
    "hardware_thermal",
    "power_brake",
    "display",
]
define_enum("Throttle", {
    1: "clock_setting",
    2: "power_cap",
    3: "hardware_slowdown",
    4: "sync_boost",
    5: "software_thermal",
    6: "hardware_thermal",
    7: "power_brake",
    8: "display",
})

UpdateKind = Literal[
    "",
    "unknown",
    "snapshot",
    "change",
    "load",
    "lost",
    "findings",
]
define_enum("UpdateKind", {
    1: "snapshot",
    2: "change",
    3: "load",
    4: "lost",
    5: "findings",
})

Vendor = Literal[
    "",
    "unknown",
    "nvidia",
    "amd",
    "intel",
]
define_enum("Vendor", {
    1: "nvidia",
    2: "amd",
    3: "intel",
})

Verdict = Literal[
    "",
    "unknown",
    "fits",
    "busy",
    "never",
]
define_enum("Verdict", {
    1: "fits",
    2: "busy",
    3: "never",
})


class AdaptersReply(Message):
    __slots__ = ()
    # Those that have an adapter and are not stale, by name.
    nodes: list[NodeAdapters] = define_field(1, "NodeAdapters", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")


class AdaptersRequest(Message):
    __slots__ = ()
    # The next_page_token of the previous page.
    page_token: str = define_field(1, "string")


class Authorities(Message):
    """The authorities that are connected to an agent."""
    __slots__ = ()
    connected: list[Authority] = define_field(1, "Authority", "list")
    # Another may be about to connect, so none may grant yet.
    settling: bool | None = define_field(2, "bool")


class Authority(Message):
    """An aggregator with `authority = true`."""
    __slots__ = ()
    epoch: int | None = define_field(1, "uint64")
    # As in "head1@0.0.0.0:7610".
    name: str = define_field(2, "string")
    # It is connected, but has stopped saying that it is alive.
    silent: bool | None = define_field(3, "bool")


class Card(Message):
    """A card's limits and settings, which its slices share. An aggregator unpacks every field of
    every Load, so what seldom changes is here, and a Load has only what is out of the ordinary."""
    __slots__ = ()
    pcie: PcieLimits = define_field(1, "PcieLimits")
    # The enforced limit, once it has held for five samples.
    power_limit_watts: float | None = define_field(2, "double")
    default_power_limit_watts: float | None = define_field(3, "double")
    # These three are limits of GpuLoad.temperature_celsius, from low to high.
    max_operating_celsius: int | None = define_field(4, "uint32")
    slowdown_celsius: int | None = define_field(5, "uint32")
    shutdown_celsius: int | None = define_field(6, "uint32")
    hotspot_slowdown_celsius: int | None = define_field(7, "uint32")
    memory_slowdown_celsius: int | None = define_field(8, "uint32")
    ecc: bool | None = define_field(9, "bool")
    # Only if it differs.
    ecc_after_reset: bool | None = define_field(10, "bool")
    # Its NVLinks or XGMI links. Both are absent if it has none, or MIG has turned them off.
    links_up: int | None = define_field(11, "uint32")
    # The most that the agent has seen up on it, or on a card of the node that is wired like it. A
    # link that was never connected is not expected, so it is a fault if fewer than these are up.
    links_expected: int | None = define_field(12, "uint32")
    # GPUs with the same cluster and clique reach each other by NVLink, also between nodes.
    fabric_cluster: str = define_field(13, "string")
    fabric_clique: int | None = define_field(14, "uint32")
    # Other than Device.firmware, in order of name.
    firmwares: list[Firmware] = define_field(15, "Firmware", "list")
    # In a Load, a GPU with no condition that is not suspended leaves out each of its Readings that
    # has the value given here. Replies to queries have them all.
    normal: Readings = define_field(16, "Readings")


class Change(Message):
    """Topic "change/NODE/". Its measurements and ages are current, but a change in them alone is
    not published here."""
    __slots__ = ()
    # Random, and new each time the aggregator starts.
    epoch: int | None = define_field(1, "uint64")
    # Rises by exactly one with each change of an epoch.
    revision: int | None = define_field(2, "uint64")
    # Of this node's last change, or 0.
    previous_revision: int | None = define_field(3, "uint64")
    node: str = define_field(4, "string")
    # The rows that are new or differ, each in full.
    gpus: list[Gpu] = define_field(5, "Gpu", "list")
    # The ids of the rows that are gone.
    removed: list[str] = define_field(6, "string", "list")
    # All that the node has now.
    findings: list[Finding] = define_field(7, "Finding", "list")
    stale: bool | None = define_field(8, "bool")
    # The node has left the view.
    forgotten: bool | None = define_field(9, "bool")
    events: list[Event] = define_field(10, "Event", "list")
    # All that the node has now. When they change, `gpus` has every row of the node.
    labels: dict[str, str] = define_field(11, "Label", "map")


class CheckpointEntry(Message):
    """The devices of one resource that the kubelet has given to one container."""
    __slots__ = ()
    # The first three are always present.
    pod_uid: str = define_field(1, "string")
    container: str = define_field(2, "string")
    # "nvidia.com/gpu"
    resource: str = define_field(3, "string")
    # As the device plug-in names them, in order and no two alike: "GPU-5a1c...::2" or "card0-1".
    device_ids: list[str] = define_field(4, "string", "list")


class CheckpointResource(Message):
    """The healthy devices that a plug-in has offered to the kubelet."""
    __slots__ = ()
    # Always present.
    name: str = define_field(1, "string")
    # As above. A shared GPU has one for each replica.
    device_ids: list[str] = define_field(2, "string", "list")


class Claim(Message):
    __slots__ = ()
    id: str = define_field(1, "string")
    # These three repeat the first of `places`.
    node: str = define_field(2, "string")
    indexes: list[int] = define_field(3, "uint32", "list")
    shares: list[int] = define_field(4, "uint64", "list")
    # One for each node.
    places: list[Placement] = define_field(5, "Placement", "list")
    # As it was asked for. "mem:20G" for a booking.
    gres: str = define_field(6, "string")
    # Absent for whole GPUs.
    kind: ShareKind = define_field(7, "ShareKind")
    owner: str = define_field(8, "string")
    # Higher than that of every earlier claim.
    fence: int = define_field(9, "uint64", "known")
    ttl_ms: int = define_field(10, "uint64", "known")
    # Unless it is renewed.
    expires_in_ms: int | None = define_field(11, "uint64")
    # If the owner is known to be an account. Never in a reply.
    owner_uid: int | None = define_field(12, "uint32")
    # Nodes that it no longer has, because its lease ran out while another of its nodes was silent.
    lapsed_nodes: list[str] = define_field(13, "string", "list")
    # What it is for. It is hidden wherever the owner is.
    note: str = define_field(14, "string")
    # These three are also hidden wherever the owner is.
    tags: dict[str, str] = define_field(15, "Label", "map")
    # That of its request, while repeating that returns this claim.
    key: str = define_field(16, "string")
    # Who made it for the owner, if it was made with `for_user`.
    controller: str = define_field(17, "string")


class ClaimReply(Message):
    """This reply is sent once the claim is on disk."""
    __slots__ = ()
    # Absent if it does not fit.
    claim: Claim = define_field(1, "Claim")
    # If there is no claim, this says why.
    fit: FitReply = define_field(2, "FitReply")
    # The request is in the queue.
    waiting: Waiter = define_field(3, "Waiter")


class ClaimRequest(Message):
    __slots__ = ()
    fit: FitRequest = define_field(1, "FitRequest")
    # The lease: 100 ms to 30 days, by default a minute.
    ttl_ms: int | None = define_field(2, "uint64")
    # An idempotency key. While the claim lasts, repeating the request with the same key returns the
    # same claim. Each caller has keys of its own. Always give one, so that a request whose reply
    # was lost can be repeated.
    key: str = define_field(3, "string")
    # Ignored if CURVE keys are in use: the name of the caller's key is then the owner.
    owner: str = define_field(4, "string")
    # A claim that the caller had and has lost. The request is then for exactly its GPUs and shares,
    # which the caller's own work may still be using. `fit` may be left out, and `key` should be
    # new. If it does not fit, the one reason in the reply's `fit.rejected` says why: claimed
    # another claim has them occupied another user's processes are on them disabled, scheduled (a
    # scheduler hands them out), gone (the node no longer has them) limit the owner's limit does not
    # allow them unknown the aggregator cannot tell yet, so ask again
    lost: Claim = define_field(5, "Claim")
    # The account that the caller runs as. If that is the owner, other users' processes can be told
    # from the owner's.
    user: str = define_field(6, "string")
    uid: int | None = define_field(7, "uint32")
    # What it is for, in at most 256 bytes.
    note: str = define_field(8, "string")
    # Joins the queue if the GPUs are busy, which needs a `key`. The reply comes when the request's
    # turn has come or its position has changed, or after this long, or after 30 s. While the reply
    # has `waiting`, repeat the request at once. With 0 it tries once more and leaves the queue.
    wait_ms: int | None = define_field(9, "uint64")
    # If `lost` is only a part of a claim: all of that claim, as its last renewal gave it. If the
    # store has lost it, as when a backup is restored, it comes back with its id, key, tags and
    # controller, a new fence and what was left of its lease. If it has ended, or some of its GPUs
    # are taken, only `lost` is granted.
    lost_whole: Claim = define_field(10, "Claim")
    # The caller's own data, which the claim keeps: up to 16 tags, of 1024 bytes in all.
    tags: dict[str, str] = define_field(11, "Label", "map")
    # The user who is to own the claim. Only admins, and those in the aggregator's setting
    # `claim_for_others`, may name one. That user's limit, place in the queue and processes count.
    for_user: str = define_field(12, "string")


class ClaimsReply(Message):
    __slots__ = ()
    # Oldest first.
    claims: list[Claim] = define_field(1, "Claim", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")


class ClaimsRequest(Message):
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # Or controllers. A list with commas. By default, everyone.
    owners: str = define_field(2, "string")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")
    # As in Filter.
    labels: str = define_field(4, "string")


class ClockList(Message):
    __slots__ = ()
    # From high to low.
    mhz: list[int] = define_field(1, "uint32", "list")


class ClockTable(Message):
    """The clocks that a GPU can be set to."""
    __slots__ = ()
    # From high to low. Empty if it cannot be set.
    memory_mhz: list[int] = define_field(1, "uint32", "list")
    # One list for each memory clock. The last list also applies to all further memory clocks.
    graphics: list[ClockList] = define_field(2, "ClockList", "list")


class ConfFile(Message):
    __slots__ = ()
    path: str = define_field(1, "string")
    text: bytes = define_field(2, "bytes")
    # Why it has no text.
    failure: str = define_field(3, "string")


class ConfFiles(Message):
    """A gres.conf or slurm.conf, followed by the files that it includes."""
    __slots__ = ()
    files: list[ConfFile] = define_field(1, "ConfFile", "list")


class CpuTopology(Message):
    """The node's CPUs, in the terms of Slurm's Cores=."""
    __slots__ = ()
    # How many cores each socket has, in order.
    socket_cores: list[int] = define_field(1, "uint32", "list")
    # In all sockets together.
    threads: int | None = define_field(2, "uint32")


class Device(Message):
    """One thing that can be allocated: a GPU, or one slice or partition of a divided GPU."""
    __slots__ = ()
    # As the kernel spells it: "0000:19:00.0". Always present.
    pci: str = define_field(1, "string")
    # Names a slice or partition within its GPU.
    instance: str = define_field(2, "string")
    # The size of a slice or partition, such as "3g.40gb".
    profile: str = define_field(3, "string")
    vendor: Vendor = define_field(4, "Vendor")
    # As the driver or pci.ids gives it.
    model: str = define_field(5, "string")
    # NVIDIA's UUID or AMD's unique id.
    uuid: str = define_field(6, "string")
    # The kernel driver bound to it.
    driver: str = define_field(7, "string")
    # The N of /dev/nvidiaN or /dev/dri/renderDN.
    minor: int | None = define_field(8, "uint32")
    # Its device files.
    files: list[str] = define_field(9, "string", "list")
    # Local CPUs in the kernel's numbering: "0-15,32-47".
    cpus: str = define_field(10, "string")
    # The same CPUs as Slurm's abstract cores: "0-15".
    cores: str = define_field(11, "string")
    numa_node: int | None = define_field(12, "uint32")
    memory_bytes: int | None = define_field(13, "uint64")
    # Vendor and device id in hex: "10de:2330".
    pci_id: str = define_field(14, "string")
    driver_version: str = define_field(15, "string")
    # Part of the CPU package.
    integrated: bool | None = define_field(16, "bool")
    # NVML's index, which nvidia-smi shows.
    vendor_index: int | None = define_field(17, "uint32")
    serial: str = define_field(18, "string")
    # The video BIOS version.
    firmware: str = define_field(19, "string")
    # CUDA's: "9.0".
    compute_capability: str = define_field(20, "string")
    links: list[Link] = define_field(21, "Link", "list")
    # From the root complex: "pci0000:15/0000:15:01.0/...".
    pci_path: str = define_field(22, "string")
    # AMD GPUs with the same one are joined by XGMI.
    xgmi_group: str = define_field(23, "string")
    max_clock_mhz: int | None = define_field(24, "uint32")
    # A position among its Inventory's clock_tables.
    clock_table: int | None = define_field(25, "uint32")
    # Its memory is a NUMA node of the host, as on a GH200, so pages stay used after a process ends.
    memory_is_numa: bool | None = define_field(26, "bool")
    # Set on each amdgpu device, if KFD lists any GPU.
    kfd: KfdName = define_field(27, "KfdName")
    # The condition of an ignored GPU, which has no GpuLoad to carry it.
    ignored_condition: Reason = define_field(28, "Reason")
    card: Card = define_field(29, "Card")
    # Only in an Inventory, in place of `card`: it is the same as that of the device before this
    # one.
    card_as_before: bool | None = define_field(30, "bool")
    # Of an AMD partition: "amdgpu_xcp_3". A card's first partition has none, as it is the PCI
    # device.
    platform_device: str = define_field(31, "string")


class DeviceParams(Message):
    """What Open MPI-style parameter files say of a device. The first six are named as in those
    files."""
    __slots__ = ()
    mtu: int | None = define_field(1, "uint32")
    use_eager_rdma: bool | None = define_field(2, "bool")
    # -1 means that it is to be probed.
    max_inline_data: int | None = define_field(3, "int32")
    receive_queues: str = define_field(4, "string")
    rdmacm_reject_causes_connect_error: bool | None = define_field(5, "bool")
    ignore_device: bool | None = define_field(6, "bool")
    # False if no section names it. Absent if its ids are unknown.
    matched: bool | None = define_field(7, "bool")
    sections: list[ParamsSection] = define_field(8, "ParamsSection", "list")


class DisableReply(Message):
    __slots__ = ()
    # Names of nodes, or the id of a GPU.
    targets: list[str] = define_field(1, "string", "list")


class DisableRequest(Message):
    __slots__ = ()
    # A host list, a GPU's id, or "NODE:INDEX".
    target: str = define_field(1, "string")
    reason: str = define_field(2, "string")


class EnableReply(Message):
    __slots__ = ()
    # Those that were disabled.
    targets: list[str] = define_field(1, "string", "list")


class EnableRequest(Message):
    __slots__ = ()
    # As for `disable`. Enabling a node also enables each of its GPUs.
    target: str = define_field(1, "string")


class Engine(Message):
    """The load of one engine, or of a whole class of engines if it has no instance."""
    __slots__ = ()
    # Such as "render", "compute", "copy" or "video".
    class_: str = define_field(1, "string")
    instance: str = define_field(2, "string")
    # Intel only.
    tile: int | None = define_field(3, "uint32")
    # Intel only.
    gt: int | None = define_field(4, "uint32")
    busy_percent: float | None = define_field(5, "double")
    # The driver's own name for its class: "rcs".
    name: str = define_field(6, "string")


class Error(Message):
    __slots__ = ()
    code: ErrorCode = define_field(1, "ErrorCode")
    # A sentence for people.
    message: str = define_field(2, "string")


class Event(Message):
    """One thing that happened."""
    __slots__ = ()
    # joined, stale, back, forgotten, inventory, labels, state, allocation, fault, finding, cleared,
    # idle or working. A later version may add more.
    kind: str = define_field(1, "string")
    # Absent for a finding that belongs to no node.
    node: str = define_field(2, "string")
    # The id of the row that it concerns, if it concerns one.
    gpu: str = define_field(3, "string")
    # The index of that row.
    index: int | None = define_field(4, "uint32")
    # Of the finding, for `finding` and `cleared`.
    code: str = define_field(5, "string")
    # For people.
    message: str = define_field(6, "string")
    # Of the change that brought it.
    revision: int | None = define_field(7, "uint64")
    # Only in a reply.
    age_ms: int | None = define_field(8, "uint64")
    simulated: bool | None = define_field(9, "bool")
    # The key or user whose request caused it. Absent if that is not known, or names are hidden.
    by: str = define_field(10, "string")
    # The holder that it concerns. Where names are hidden, only `claim` is given.
    job: str = define_field(11, "string")
    claim: str = define_field(12, "string")
    user: str = define_field(13, "string")
    # For `idle`: how long the job has been idle.
    idle_ms: int | None = define_field(14, "uint64")
    # In RFC 3339 and UTC, by the aggregator's clock.
    time: str = define_field(15, "string")
    # claimed, released or expired for a claim; started or ended for a job; disabled or enabled.
    cause: str = define_field(16, "string")
    # Of a GPU that has turned occupied, the process with the most memory. Its name may be hidden.
    process: str = define_field(17, "string")
    pid: int | None = define_field(18, "uint32")


class EventsReply(Message):
    __slots__ = ()
    # Oldest first.
    events: list[Event] = define_field(1, "Event", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")
    # How far back events are known: to the aggregator's start, or to the last event dropped from
    # the buffer.
    covers_ms: int | None = define_field(3, "uint64")
    epoch: int | None = define_field(4, "uint64")


class EventsRequest(Message):
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # How far back to go. By default, as far as the buffer does.
    since_ms: int | None = define_field(2, "uint64")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")
    # As in Filter. It is the nodes' present labels that count.
    labels: str = define_field(4, "string")


class Fault(Message):
    """One error that the driver raised."""
    __slots__ = ()
    xid: int | None = define_field(1, "uint32")
    kind: FaultKind = define_field(2, "FaultKind")
    # How long before this report or reply it happened.
    age_ms: int | None = define_field(3, "uint64")
    description: str = define_field(4, "string")


class FaultsReply(Message):
    __slots__ = ()
    # Oldest first.
    faults: list[LoggedFault] = define_field(1, "LoggedFault", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")
    since: str = define_field(3, "string")
    until: str = define_field(4, "string")


class FaultsRequest(Message):
    """`since` and `until` are as in ReportRequest. A fault is in the period if any of it is."""
    __slots__ = ()
    # By default, 30 days before the end.
    since: str = define_field(1, "string")
    # By default, now.
    until: str = define_field(2, "string")
    # A host list. It selects the faults on these nodes, and those that their cards had elsewhere.
    nodes: str = define_field(3, "string")
    # Serial numbers or UUIDs. This and the next two are lists with commas.
    cards: str = define_field(4, "string")
    jobs: str = define_field(5, "string")
    codes: str = define_field(6, "string")
    # The next_page_token of the previous page.
    page_token: str = define_field(7, "string")
    # As in Filter.
    labels: str = define_field(8, "string")


class FileLink(Message):
    """A symbolic link. Both paths are absolute."""
    __slots__ = ()
    path: str = define_field(1, "string")
    target: str = define_field(2, "string")


class Filter(Message):
    """Selects the GPUs that meet every condition given. A GPU whose load or memory is unknown or
    stale meets no condition on it."""
    __slots__ = ()
    # A host list: "g[01-04],dev1".
    nodes: str = define_field(1, "string")
    # Types or whole words of them, in any letter case: "a100,l40s".
    type: str = define_field(2, "string")
    # Any of these.
    states: list[State] = define_field(3, "State", "list")
    min_free_memory_bytes: int | None = define_field(4, "uint64")
    max_busy_percent: float | None = define_field(5, "double")
    # Unavailable for any of these, as an alternative to `states`.
    reasons: list[Reason] = define_field(6, "Reason", "list")
    # This and the next two are lists with commas.
    partitions: str = define_field(7, "string")
    # With this or `jobs`, a row has only the holders that match. Unclaimed use matches by its user,
    # unless `held` is set.
    users: str = define_field(8, "string")
    jobs: str = define_field(9, "string")
    # Selects GPUs that are held, or whose allocation is unknown.
    held: bool | None = define_field(10, "bool")
    # Conditions on the node's labels, with commas: "rack=r1", "rack!=r1", "rack" or "!rack". All
    # must hold, except that several with "=" and one name are alternatives.
    labels: str = define_field(11, "string")


class Finding(Message):
    """Something that an admin should look at."""
    __slots__ = ()
    # Stable, for scripts: "node-stale".
    code: str = define_field(1, "string")
    severity: Severity = define_field(2, "Severity")
    # A host list. Agents leave it out.
    nodes: str = define_field(3, "string")
    message: str = define_field(4, "string")
    # The configuration file at fault.
    file: str = define_field(5, "string")
    line: int | None = define_field(6, "uint32")
    # What to do about it.
    fix: str = define_field(7, "string")
    # It concerns simulated nodes.
    simulated: bool | None = define_field(8, "bool")
    # The shortest time for which it has been true on any of the nodes.
    duration_ms: int | None = define_field(9, "uint64")


class Firmware(Message):
    __slots__ = ()
    # "gsp", "inforom", or amdgpu's name for it: "smc".
    name: str = define_field(1, "string")
    version: str = define_field(2, "string")


class FitReply(Message):
    __slots__ = ()
    verdict: Verdict = define_field(1, "Verdict")
    # The best first. Empty unless the verdict is `fits`.
    fits: list[Placement] = define_field(2, "Placement", "list")
    # Nodes that cannot give it now. See docs/placement.md.
    rejected: list[ReasonCount] = define_field(3, "ReasonCount", "list")
    # All the nodes that it fits on, including those not listed in `fits`.
    nodes_fitting: int | None = define_field(4, "uint32")
    # Of the oldest report behind `fits`.
    age_ms: int | None = define_field(5, "uint64")
    # With `busy`: by then, the time limits of the jobs that run now will have made room for it.
    free_in_ms: int | None = define_field(6, "uint64")
    # A sentence about the caller's limit, if that has rejected a node.
    limit: str = define_field(7, "string")


class FitRequest(Message):
    __slots__ = ()
    # What each node must give, as for Slurm's --gres: "gpu:h100:4", "shard:2", "mps:50". By default
    # it is one GPU, or all those in `gpus`, or a booking of `memory_bytes`.
    gres: str = define_field(1, "string")
    # Only GPUs that it selects are taken.
    filter: Filter = define_field(2, "Filter")
    # How many nodes must each give that, by default 1.
    nodes: int | None = define_field(3, "uint32")
    # Only GPUs whose report is at most this old are taken.
    max_age_ms: int | None = define_field(4, "uint64")
    # The defaults of these two come from SelectTypeParameters, and are false without a slurm.conf.
    # Take the GPU with the largest part free, not the first that fits.
    least_loaded: bool | None = define_field(5, "bool")
    # Gather shares from several GPUs if no one has enough.
    span: bool | None = define_field(6, "bool")
    # Prefer GPUs that are close together, and name an adapter.
    near: bool | None = define_field(7, "bool")
    # The most places to list: up to 10,000, by default `nodes`.
    limit: int | None = define_field(8, "uint32")
    # The rest matter only on Slurm's nodes. Who would submit the job decides which partitions
    # count. It is taken on trust, because it grants nothing. Without a user, none is closed on that
    # ground.
    user: str = define_field(9, "string")
    # Names with commas.
    groups: str = define_field(10, "string")
    # What the job needs. The defaults of these three are the partition's.
    time_ms: int | None = define_field(11, "uint64")
    # On each node.
    cpus: int | None = define_field(12, "uint32")
    # On each node.
    host_memory_bytes: int | None = define_field(13, "uint64")
    reservation: str = define_field(14, "string")
    # Without `gres`, this books that much of one GPU's memory. With it, it is the least size of a
    # GPU.
    memory_bytes: int | None = define_field(15, "uint64")
    # Only these are taken: each an index, NODE:INDEX, id or UUID.
    gpus: list[str] = define_field(16, "string", "list")
    # The name of a label. All the places must have one value of it.
    same: str = define_field(17, "string")


class ForgetReply(Message):
    __slots__ = ()
    # A host list of those dropped.
    nodes: str = define_field(1, "string")
    count: int | None = define_field(2, "uint32")
    # A host list of the stale nodes that stay because of their claims.
    kept: str = define_field(3, "string")
    next_page_token: str = define_field(4, "string")


class ForgetRequest(Message):
    """Drops nodes from the view. One whose agent is still running comes back."""
    __slots__ = ()
    # A host list. With `stale` it may be left out.
    nodes: str = define_field(1, "string")
    # Take only nodes that are stale and have no claim.
    stale: bool | None = define_field(2, "bool")
    # With a size or with `stale`, the nodes are taken in pages of at most 128.
    page_size: int | None = define_field(3, "uint32")
    page_token: str = define_field(4, "string")


class FreeGroup(Message):
    """The free GPUs of one type and memory size."""
    __slots__ = ()
    type: str = define_field(1, "string")
    memory_bytes: int | None = define_field(2, "uint64")
    whole: int = define_field(3, "uint32", "known")
    shard: int = define_field(4, "uint64", "known")
    mps: int = define_field(5, "uint64", "known")
    # The most whole GPUs on any one node.
    most_per_node: int | None = define_field(6, "uint32")
    # A host list.
    nodes: str = define_field(7, "string")
    simulated: bool | None = define_field(8, "bool")


class FreeReply(Message):
    """Each total is the most that could be granted now if nothing else were asked for: a free GPU
    counts as whole and also with all its shares."""
    __slots__ = ()
    whole: int = define_field(1, "uint32", "known")
    shard: int = define_field(2, "uint64", "known")
    mps: int = define_field(3, "uint64", "known")
    groups: list[FreeGroup] = define_field(4, "FreeGroup", "list")
    # GPUs of the nodes and type asked for that are left out.
    not_counted: list[ReasonCount] = define_field(5, "ReasonCount", "list")
    # Of the oldest report counted.
    age_ms: int | None = define_field(6, "uint64")
    # The GPUs among `whole` whose use the agent cannot see.
    load_unknown: int | None = define_field(7, "uint32")
    # The age of the last poll of Slurm's controller.
    allocation_age_ms: int | None = define_field(8, "uint64")


class FreeRequest(Message):
    __slots__ = ()
    filter: Filter = define_field(1, "Filter")
    # These two are as in FitRequest.
    user: str = define_field(2, "string")
    groups: str = define_field(3, "string")


class FreqReply(Message):
    __slots__ = ()
    gpus: list[GpuClocks] = define_field(1, "GpuClocks", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")


class FreqRequest(Message):
    """What a frequency spec means on each GPU. It changes nothing."""
    __slots__ = ()
    # "high,memory=low", with or without "gpu:" in front.
    spec: str = define_field(1, "string")
    filter: Filter = define_field(2, "Filter")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")


class Gpu(Message):
    """One row of the cluster view."""
    __slots__ = ()
    # "NODE/PCI", or "NODE/PCI/INSTANCE" for a slice or partition.
    id: str = define_field(1, "string")
    node: str = define_field(2, "string")
    # Its position among the node's sharing records, as in Slurm.
    index: int | None = define_field(3, "uint32")
    # The type of its sharing record.
    type: str = define_field(4, "string")
    state: State = define_field(5, "State")
    # Why it is unavailable.
    reason: Reason = define_field(6, "Reason")
    # Of the report that this row comes from.
    age_ms: int | None = define_field(7, "uint64")
    device: Device = define_field(8, "Device")
    # Holds no measurement once the node is stale.
    load: GpuLoad = define_field(9, "GpuLoad")
    shares: Shares = define_field(10, "Shares")
    holders: list[Holder] = define_field(11, "Holder", "list")
    simulated: bool | None = define_field(12, "bool")
    # Set even if `reason` names another cause.
    allocation_unknown: bool | None = define_field(13, "bool")
    # The admin's reason for disabling it. Set even if `reason` names another cause.
    disabled_reason: str = define_field(14, "string")
    # A job or claim is known to hold it, whatever its state.
    held: bool | None = define_field(15, "bool")
    # How many of its shares could be granted now, if nothing else were asked for. It is set
    # wherever `shares` is. The whole GPU could be granted if and only if its state is free.
    grantable_shares: int | None = define_field(16, "uint64")
    # One entry for each user who uses it outside any job or claim that holds it. They hold nothing.
    # This and `programs` are empty once the node is stale.
    unclaimed: list[Holder] = define_field(17, "Holder", "list")
    # What uses it, held or not. The most memory comes first.
    programs: list[Program] = define_field(18, "Program", "list")
    # The memory that claims have booked, if any have.
    booked_bytes: int | None = define_field(19, "uint64")
    # Only in `job`. Once the job has ended, a row has just this and the GPU's names, and no state.
    usage: GpuUsage = define_field(20, "GpuUsage")


class GpuClocks(Message):
    """What a frequency spec means on one GPU."""
    __slots__ = ()
    # As in Gpu.
    id: str = define_field(1, "string")
    node: str = define_field(2, "string")
    index: int | None = define_field(3, "uint32")
    model: str = define_field(4, "string")
    # Each is absent if the spec leaves that clock alone.
    graphics_mhz: int | None = define_field(5, "uint32")
    memory_mhz: int | None = define_field(6, "uint32")
    # The range of graphics clocks at `memory_mhz`, or else at the highest memory clock.
    lowest_graphics_mhz: int | None = define_field(7, "uint32")
    highest_graphics_mhz: int | None = define_field(8, "uint32")
    # Why the spec cannot be applied to it.
    problem: str = define_field(9, "string")
    simulated: bool | None = define_field(10, "bool")


class GpuDistance(Message):
    __slots__ = ()
    # The GPU's.
    pci: str = define_field(1, "string")
    distance: Distance = define_field(2, "Distance")


class GpuLoad(Message):
    """One sample of one device."""
    __slots__ = ()
    # The driver's figure, or else that of the busiest engine.
    busy_percent: float | None = define_field(1, "double")
    memory_used_bytes: int | None = define_field(2, "uint64")
    temperature_celsius: float | None = define_field(3, "double")
    power_watts: float | None = define_field(4, "double")
    # The source of busy_percent and of the engines.
    source: Source = define_field(5, "Source")
    engines: list[Engine] = define_field(6, "Engine", "list")
    processes: list[Process] = define_field(7, "Process", "list")
    # True only if no process can be missing from the list.
    processes_complete: bool | None = define_field(8, "bool")
    # Set if the agent knows that it cannot be used.
    condition: Reason = define_field(9, "Reason")
    # Share of the time that memory was being accessed.
    memory_busy_percent: float | None = define_field(10, "double")
    graphics_clock_mhz: int | None = define_field(11, "uint32")
    memory_clock_mhz: int | None = define_field(12, "uint32")
    power_limit_watts: float | None = define_field(13, "double")
    hotspot_temperature_celsius: float | None = define_field(14, "double")
    memory_temperature_celsius: float | None = define_field(15, "double")
    # Powered down while unused; reading would wake it.
    suspended: bool | None = define_field(16, "bool")
    # What is behind the condition: "Xid 48, ...".
    condition_detail: str = define_field(17, "string")
    # How much older this sample is than its report, if the driver is slow.
    age_ms: int | None = define_field(18, "uint64")
    # The time since any engine was at least 1% busy.
    idle_ms: int | None = define_field(19, "uint64")
    sm_active_percent: float | None = define_field(20, "double")
    tensor_active_percent: float | None = define_field(21, "double")
    sm_clock_mhz: int | None = define_field(22, "uint32")
    # Since the driver was loaded.
    energy_joules: float | None = define_field(23, "double")
    # For a slice or partition: its whole card's.
    card_temperature_celsius: float | None = define_field(24, "double")
    card_power_watts: float | None = define_field(25, "double")
    health: Health = define_field(26, "Health")
    # The latest faults of the past hour, oldest first.
    faults: list[Fault] = define_field(27, "Fault", "list")
    # Since the agent started.
    faults_total: int | None = define_field(28, "uint64")
    # Set if busy_percent is only a bound, and absent if it is exact.
    bound: Bound = define_field(29, "Bound")
    # Used only on a simulated node, and only without Slurm.
    simulated_holder: Holder = define_field(30, "Holder")
    # What to do about the condition, if the agent knows.
    condition_fix: str = define_field(31, "string")
    compute_mode: ComputeMode = define_field(32, "ComputeMode")
    # See Card.normal.
    readings: Readings = define_field(33, "Readings")
    symptoms: Symptoms = define_field(34, "Symptoms")
    # Its whole card's traffic on NVLink or XGMI, over the last few seconds.
    link_sent_bytes_per_second: int | None = define_field(35, "uint64")
    link_received_bytes_per_second: int | None = define_field(36, "uint64")


class GpuUsage(Message):
    """What one job has made of one GPU since its start. A figure that was never measured is
    absent."""
    __slots__ = ()
    gpu_hours: float | None = define_field(1, "double")
    measured_hours: float | None = define_field(2, "double")
    mean_busy_percent: float | None = define_field(3, "double")
    peak_memory_bytes: int | None = define_field(4, "uint64")
    # The card's, while the job worked on it.
    mean_clock_mhz: float | None = define_field(5, "double")
    # The card's.
    mean_power_watts: float | None = define_field(6, "double")


class GpusReply(Message):
    __slots__ = ()
    # In order of node name, then PCI address.
    gpus: list[Gpu] = define_field(1, "Gpu", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")


class GpusRequest(Message):
    __slots__ = ()
    filter: Filter = define_field(1, "Filter")
    # Of device and load, give only memory and busy_percent.
    lean: bool | None = define_field(2, "bool")
    # Up to 1000; by default 250, or 1000 lean. A page ends with a node.
    page_size: int | None = define_field(3, "uint32")
    # The next_page_token of the previous page.
    page_token: str = define_field(4, "string")


class GresGroup(Message):
    """Nodes whose merged records are alike."""
    __slots__ = ()
    # A host list.
    nodes: str = define_field(1, "string")
    # The records of the first of these nodes, in order, with a record for each GPU.
    records: list[Record] = define_field(2, "Record", "list")
    simulated: bool | None = define_field(3, "bool")


class GresReply(Message):
    __slots__ = ()
    groups: list[GresGroup] = define_field(1, "GresGroup", "list")
    # With just a name, type and count.
    totals: list[Record] = define_field(2, "Record", "list")
    # Stale nodes are included, with their last known records.
    nodes_stale: int | None = define_field(3, "uint32")
    # The age of the oldest report among the fresh nodes.
    age_ms: int | None = define_field(4, "uint64")


class GresRequest(Message):
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # As in Filter.
    labels: str = define_field(2, "string")


class HardwareReply(Message):
    __slots__ = ()
    nodes: list[NodeHardware] = define_field(1, "NodeHardware", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")
    # The aggregator's files, as they are on its disk. Only on the first page.
    gres_conf: ConfFiles = define_field(3, "ConfFiles")
    slurm_conf: ConfFiles = define_field(4, "ConfFiles")
    # As the poll of Slurm shows it: "22.05". Only on the first page.
    slurm_version: str = define_field(5, "string")


class HardwareRequest(Message):
    """Fetches the inputs of the merge, so that a client can run it with other configuration
    files."""
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # The next_page_token of the previous page.
    page_token: str = define_field(2, "string")
    # As in Filter.
    labels: str = define_field(3, "string")


class Health(Message):
    """The state of a card's hardware, which its slices share."""
    __slots__ = ()
    throttled: bool | None = define_field(1, "bool")
    throttles: list[Throttle] = define_field(2, "Throttle", "list")
    # ECC or RAS errors since the driver was loaded.
    corrected_errors: int | None = define_field(3, "uint64")
    uncorrected_errors: int | None = define_field(4, "uint64")
    # Memory rows replaced after each sort of error.
    rows_remapped_corrected: int | None = define_field(5, "uint32")
    rows_remapped_uncorrected: int | None = define_field(6, "uint32")
    # Bad memory will be replaced at the next reset.
    repair_pending: bool | None = define_field(7, "bool")
    repair_failed: bool | None = define_field(8, "bool")
    # Absent if the driver gives no recovery action.
    reset_required: bool | None = define_field(9, "bool")
    # Absent if it asks for none.
    recovery: Recovery = define_field(10, "Recovery")
    # Also set if its SRAM errors exceed NVIDIA's threshold.
    memory_unrepairable: bool | None = define_field(11, "bool")


class Heartbeat(Message):
    """Topic "heartbeat/". Sent four times a second, after the changes that it lists."""
    __slots__ = ()
    epoch: int | None = define_field(1, "uint64")
    # Of the latest change.
    revision: int | None = define_field(2, "uint64")
    # The `revision` of the last heartbeat.
    previous_revision: int | None = define_field(3, "uint64")
    # Each change since then.
    changed: list[NodeRevision] = define_field(4, "NodeRevision", "list")
    # As in "head1@0.0.0.0:7610".
    aggregator: str = define_field(5, "string")
    # It grants claims now.
    authority: bool | None = define_field(6, "bool")
    # All that belong to no node that has reported.
    findings: list[Finding] = define_field(7, "Finding", "list")
    # How those have changed since the last heartbeat.
    events: list[Event] = define_field(8, "Event", "list")


class HistoryPoint(Message):
    """One step of a card, whoever used it. A step with no sample has no point."""
    __slots__ = ()
    # When the step starts.
    time: str = define_field(1, "string")
    # The mean.
    busy_percent: float | None = define_field(2, "double")
    # The peak. With `mean`, that of the fullest GPU.
    memory_used_bytes: int | None = define_field(3, "uint64")
    # The mean.
    power_watts: float | None = define_field(4, "double")
    # How much of the step the samples cover.
    measured_percent: float | None = define_field(5, "double")
    # With `mean`: how many GPUs the figures are the mean of.
    gpus: int | None = define_field(6, "uint32")


class HistoryReply(Message):
    __slots__ = ()
    # By node and index.
    series: list[HistorySeries] = define_field(1, "HistorySeries", "list")
    # Points that are further apart have a gap between them.
    step_ms: int | None = define_field(2, "uint64")
    since: str = define_field(3, "string")
    until: str = define_field(4, "string")
    # Absent on the last page. A page ends with a node.
    next_page_token: str = define_field(5, "string")
    # Samples that are newer than this may not be counted yet.
    age_ms: int | None = define_field(6, "uint64")


class HistoryRequest(Message):
    __slots__ = ()
    # By default, a day before the end, or the start of `filter.jobs`.
    since: str = define_field(1, "string")
    # By default, now.
    until: str = define_field(2, "string")
    # With `jobs`, `users` or `partitions`, a series covers only the time in which those had the
    # GPU.
    filter: Filter = define_field(3, "Filter")
    # The most in a series. Steps are joined to keep to it.
    points: int | None = define_field(4, "uint32")
    # Give one series for all the GPUs together, whose id is "mean".
    mean: bool | None = define_field(5, "bool")
    # The next_page_token of the previous page.
    page_token: str = define_field(6, "string")


class HistorySeries(Message):
    __slots__ = ()
    # The GPU's, as in Gpu.
    id: str = define_field(1, "string")
    node: str = define_field(2, "string")
    index: int | None = define_field(3, "uint32")
    type: str = define_field(4, "string")
    # What the GPU has. With `mean`, the most that any has.
    memory_bytes: int | None = define_field(5, "uint64")
    simulated: bool | None = define_field(6, "bool")
    # Oldest first.
    points: list[HistoryPoint] = define_field(7, "HistoryPoint", "list")


class Holder(Message):
    """Who holds a GPU or some of its shares. Under Gpu.unclaimed it has neither a job nor a
    claim."""
    __slots__ = ()
    # A Slurm job's id, or a pod's NAMESPACE/NAME. Or `claim` is set.
    job: str = define_field(1, "string")
    # A claim's id.
    claim: str = define_field(2, "string")
    user: str = define_field(3, "string")
    # Absent if it is held whole.
    shares: int | None = define_field(4, "uint64")
    # The job as squeue shows it, where that differs: "17_3".
    array_task: str = define_field(5, "string")
    held_ms: int | None = define_field(6, "uint64")
    # The job's own figures. On a shared GPU they are those of its processes, never the card's.
    busy_percent: float | None = define_field(7, "double")
    # The mean of up to the last ten minutes.
    recent_busy_percent: float | None = define_field(8, "double")
    memory_bytes: int | None = define_field(9, "uint64")
    # How long the GPU has been idle while this job has held it.
    idle_ms: int | None = define_field(10, "uint64")
    # Of a booking of memory, which counts as one share.
    booked_bytes: int | None = define_field(11, "uint64")
    # The name of a pod, whose `user` is its namespace.
    pod: str = define_field(12, "string")
    # The pod's container that was given the GPU.
    container: str = define_field(13, "string")


class IdleOutput(Message):
    __slots__ = ()
    # With just their idle GPUs. The most GPU-hours come first.
    jobs: list[Usage] = define_field(1, "Usage", "list")
    # Held GPUs that give no load figure.
    not_judged: int | None = define_field(2, "uint32")
    # GPUs whose allocation is unknown.
    gpus_unknown: int | None = define_field(3, "uint32")
    # Of the oldest report counted.
    age_ms: int | None = define_field(4, "uint64")
    # Absent on the last page.
    next_page_token: str = define_field(5, "string")
    # Held GPUs whose holder is hidden from the aggregator.
    gpus_hidden: int | None = define_field(6, "uint32")
    # Idle use with no job or claim, by user and GPU.
    unclaimed: list[Usage] = define_field(7, "Usage", "list")


class IdleRequest(Message):
    __slots__ = ()
    filter: Filter = define_field(1, "Filter")
    # Entries: up to 2000, the default. A page ends with a node.
    page_size: int | None = define_field(2, "uint32")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")
    # How long a GPU must have been idle. By default, an hour.
    for_ms: int | None = define_field(4, "uint64")
    # Also name each job's idle GPUs.
    gpu_ids: bool | None = define_field(5, "bool")
    # Where names are hidden, answer without users and Slurm's job ids instead of refusing.
    allow_hidden: bool | None = define_field(6, "bool")
    # Also list the jobs of which only some GPUs are idle.
    partly: bool | None = define_field(7, "bool")
    # A GPU is also idle if its holder's mean load over `for_ms` is under this, by the history.
    below_percent: float | None = define_field(8, "double")


class Inventory(Message):
    """Topic "inventory/NODE/". Sent to each new subscriber, on change, and every 30 intervals. It
    takes effect with the first Load that names it."""
    __slots__ = ()
    node: str = define_field(1, "string")
    # Random, and new each time the agent starts.
    incarnation: int | None = define_field(2, "uint64")
    # Rises whenever anything else in this message changes.
    generation: int | None = define_field(3, "uint32")
    # The time between Load messages.
    interval_ms: int | None = define_field(4, "uint32")
    # How many aggregators this agent feeds.
    aggregators: int | None = define_field(5, "uint32")
    # The machine's own host name, which `node` need not be.
    host: str = define_field(6, "string")
    agent_version: str = define_field(7, "string")
    simulated: bool | None = define_field(8, "bool")
    # In order of PCI address, then instance.
    devices: list[Device] = define_field(9, "Device", "list")
    cpu: CpuTopology = define_field(10, "CpuTopology")
    findings: list[Finding] = define_field(11, "Finding", "list")
    nics: list[Nic] = define_field(12, "Nic", "list")
    # How many the machine has.
    numa_nodes: int | None = define_field(13, "uint32")
    # The GPUs that a parameter file leaves out, in order. They are not listed in replies, but keep
    # their place in the merge, so that the other GPUs' indexes match Slurm's.
    ignored: list[Device] = define_field(14, "Device", "list")
    # The node's own gres.conf, if the agent is configured with one.
    gres_conf: ConfFiles = define_field(15, "ConfFiles")
    # The agent can see /dev, so `dev_files` is valid.
    dev_seen: bool | None = define_field(16, "bool")
    # The NVIDIA and DRM device files that exist.
    dev_files: list[str] = define_field(17, "string", "list")
    # No two alike. Devices refer to them.
    clock_tables: list[ClockTable] = define_field(18, "ClockTable", "list")
    # The default for clocks that a frequency spec leaves unset: "high,memory=high".
    default_freq: str = define_field(19, "string")
    # The symbolic links in /dev that lead to `dev_files`.
    dev_links: list[FileLink] = define_field(20, "FileLink", "list")
    # Those of Slurm's optional GPU plug-ins that are seen: "nvml".
    slurm_plugins: list[str] = define_field(21, "string", "list")
    # Random, and kept in the agent's state folder, so it outlasts a reboot and a change of name.
    agent_id: str = define_field(22, "string")
    # The kernel's. Two agents that have the same see the same GPUs. A recorded machine has none.
    boot_id: str = define_field(23, "string")
    # Those in the agent's settings.
    labels: dict[str, str] = define_field(24, "Label", "map")
    # Absent if the node has no such file.
    checkpoint: KubeletCheckpoint = define_field(25, "KubeletCheckpoint")


class InventoryGroup(Message):
    """GPUs that agree on what was grouped by. The first seven fields are set only if grouped by."""
    __slots__ = ()
    model: str = define_field(1, "string")
    vendor: Vendor = define_field(2, "Vendor")
    type: str = define_field(3, "string")
    driver: str = define_field(4, "string")
    # Goes with "driver".
    driver_version: str = define_field(5, "string")
    memory_bytes: int | None = define_field(6, "uint64")
    node: str = define_field(7, "string")
    gpus: int = define_field(8, "uint32", "known")
    free: int = define_field(9, "uint32", "known")
    unavailable: int = define_field(10, "uint32", "known")
    # Configured shards, free or not.
    shard: int | None = define_field(11, "uint64")
    # Configured MPS shares, free or not.
    mps: int | None = define_field(12, "uint64")
    # A host list.
    nodes: str = define_field(13, "string")
    simulated: bool | None = define_field(14, "bool")
    # Goes with "model", for slices and partitions.
    profile: str = define_field(15, "string")
    # Held whole or in part, whatever their state. They may be unavailable too.
    held: int | None = define_field(16, "uint32")
    # These too are set only if grouped by, and then only if they are known.
    firmware: str = define_field(30, "string")
    power_limit_watts: int | None = define_field(31, "uint32")
    ecc: bool | None = define_field(32, "bool")
    # The NVLinks or XGMI links that are up.
    links: int | None = define_field(33, "uint32")
    # These two are the best that the card and its slot allow.
    pcie_width: int | None = define_field(34, "uint32")
    pcie_generation: int | None = define_field(35, "uint32")
    # Goes with "clique".
    fabric_cluster: str = define_field(36, "string")
    fabric_clique: int | None = define_field(37, "uint32")
    # For "gpus": how many cards each of the nodes has.
    node_gpus: int | None = define_field(38, "uint32")
    node_adapters: int | None = define_field(39, "uint32")
    # Those that were grouped by, and that its nodes have.
    labels: dict[str, str] = define_field(40, "Label", "map")


class InventoryReply(Message):
    __slots__ = ()
    groups: list[InventoryGroup] = define_field(1, "InventoryGroup", "list")
    gpus: int = define_field(2, "uint32", "known")
    # Those with a GPU that was counted.
    nodes: int = define_field(3, "uint32", "known")
    # Of the oldest report counted.
    age_ms: int | None = define_field(4, "uint64")


class InventoryRequest(Message):
    __slots__ = ()
    filter: Filter = define_field(1, "Filter")
    # What to group by: "model" (the default), "vendor", "type", "driver", "memory", "node",
    # "firmware", "power_limit", "ecc", "links", "pcie", "clique", "gpus", "adapters", "label:NAME".
    by: list[str] = define_field(2, "string", "list")


class JobOutput(Message):
    __slots__ = ()
    # Over all the pages.
    total: Usage = define_field(1, "Usage")
    # By node and index. Each lists only this job as holder.
    gpus: list[Gpu] = define_field(2, "Gpu", "list")
    # GPUs whose allocation is unknown.
    gpus_unknown: int | None = define_field(3, "uint32")
    # Of the oldest report counted.
    age_ms: int | None = define_field(4, "uint64")
    # Absent on the last page.
    next_page_token: str = define_field(5, "string")
    # Held GPUs whose holder is hidden from the aggregator.
    gpus_hidden: int | None = define_field(6, "uint32")
    # At most 16.
    waiting: list[Waiting] = define_field(7, "Waiting", "list")
    # These are from the history. A job that has ended has all its GPUs on one page. Its mean load
    # in equal parts of `total.elapsed_ms`, rounded, or -1 where it is unknown.
    busy_percents: list[int] = define_field(8, "int32", "list")
    # Sentences for people.
    advice: list[str] = define_field(9, "string", "list")
    # Runs that had its id before, the latest first. At most 16.
    earlier: list[Usage] = define_field(10, "Usage", "list")
    # Why the history could add nothing, unless it is off.
    history_failure: str = define_field(11, "string")
    # These three cover all the pages. At most 16.
    stragglers: list[Straggler] = define_field(20, "Straggler", "list")
    more_stragglers: bool | None = define_field(21, "bool")
    # Set while all its GPUs are at 100% on very little power: a sentence for people.
    stuck: str = define_field(22, "string")


class JobRequest(Message):
    __slots__ = ()
    # Of a job, a whole job array or a claim.
    id: str = define_field(1, "string")
    filter: Filter = define_field(2, "Filter")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")


class JobsOutput(Message):
    __slots__ = ()
    # In order of id.
    jobs: list[Usage] = define_field(1, "Usage", "list")
    # GPUs whose allocation is unknown.
    gpus_unknown: int | None = define_field(2, "uint32")
    # Of the oldest report counted.
    age_ms: int | None = define_field(3, "uint64")
    # Absent on the last page.
    next_page_token: str = define_field(4, "string")
    # Held GPUs whose holder is hidden from the aggregator.
    gpus_hidden: int | None = define_field(5, "uint32")


class JobsRequest(Message):
    __slots__ = ()
    filter: Filter = define_field(1, "Filter")
    # Entries: up to 2000, the default. A page ends with a node.
    page_size: int | None = define_field(2, "uint32")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")


class KfdName(Message):
    """How KFD, and so ROCm's runtime, names an AMD GPU or partition. Each is absent if it is
    unknown."""
    __slots__ = ()
    # Its position among KFD's GPU nodes, whose order is not that of the PCI bus.
    position: int | None = define_field(1, "uint32")
    # Its unique id in KFD, unless another node has the same one.
    uuid: str = define_field(2, "string")


class KubeletCheckpoint(Message):
    """What the kubelet's checkpoint of device plug-ins says about GPUs. It packs to at most 256
    KiB, with at most 4,096 items in each list and 317 bytes in each name."""
    __slots__ = ()
    # Why the file cannot be used. The lists are then empty, and what pods hold is unknown.
    failure: str = define_field(1, "string")
    # In order of pod, container and resource. An entry can outlive its pod. An init container's
    # devices may be in its pod's other entries too.
    entries: list[CheckpointEntry] = define_field(2, "CheckpointEntry", "list")
    # In order of name.
    resources: list[CheckpointResource] = define_field(3, "CheckpointResource", "list")


class KubernetesNode(Message):
    __slots__ = ()
    # "ready" or "not_ready", with "+cordoned" after it if it is.
    state: str = define_field(1, "string")
    # Why gpuroll has cordoned it.
    reason: str = define_field(2, "string")
    # The key of a taint that keeps GPU pods away.
    taint: str = define_field(3, "string")


class Label(Message):
    """One of a node's labels, or one of a claim's tags. docs/labels.md has the limits."""
    __slots__ = ()
    name: str = define_field(1, "string")
    value: str = define_field(2, "string")


class LabelsReply(Message):
    __slots__ = ()
    # In order of name.
    nodes: list[NodeLabels] = define_field(1, "NodeLabels", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")


class LabelsRequest(Message):
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # As in Filter.
    labels: str = define_field(2, "string")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")


class LeaderReply(Message):
    __slots__ = ()
    # The aggregators elect a leader in etcd. If not, the rest is absent.
    elected: bool | None = define_field(1, "bool")
    # The one that answers leads.
    leading: bool | None = define_field(2, "bool")
    # This and the next two are the leader's, if one is known.
    name: str = define_field(3, "string")
    # Where it takes queries.
    endpoint: str = define_field(4, "string")
    # It is another at each takeover.
    term: int | None = define_field(5, "uint64")
    # Why no leader is known.
    reason: str = define_field(6, "string")


class LeaderRequest(Message):
    __slots__ = ()


class Link(Message):
    """The active NVLinks from a GPU to one peer, or to the switches."""
    __slots__ = ()
    # The PCI address at the far end, if it is known and is no switch.
    peer: str = define_field(1, "string")
    # They go to NVSwitches, which reach every other such GPU.
    switched: bool | None = define_field(2, "bool")
    count: int | None = define_field(3, "uint32")


class Load(Message):
    """Topic "load/NODE/". Sent each interval, and complete in itself."""
    __slots__ = ()
    node: str = define_field(1, "string")
    incarnation: int | None = define_field(2, "uint64")
    # Of the Inventory that `gpus` lines up with.
    generation: int | None = define_field(3, "uint32")
    # Rises with each Load of an incarnation.
    sequence: int | None = define_field(4, "uint64")
    # From the start of the incarnation until this was sent.
    uptime_ms: int | None = define_field(5, "uint64")
    # From the sample until this was sent.
    age_ms: int | None = define_field(6, "uint32")
    # One for each of the Inventory's devices, in their order.
    gpus: list[GpuLoad] = define_field(7, "GpuLoad", "list")
    # The findings that can change from one sample to the next.
    findings: list[Finding] = define_field(8, "Finding", "list")
    nics: list[Nic] = define_field(9, "Nic", "list")
    # Only from an agent that feeds several aggregators.
    authorities: Authorities = define_field(10, "Authorities")


class LoggedFault(Message):
    """An Xid, or the start of a finding about one card or adapter."""
    __slots__ = ()
    # In RFC 3339, in UTC.
    time: str = define_field(1, "string")
    # Where the part was at that time.
    node: str = define_field(2, "string")
    # Its id then, as in Gpu. Absent for an adapter.
    gpu: str = define_field(3, "string")
    # Of an adapter: its GUID.
    uuid: str = define_field(4, "string")
    serial: str = define_field(5, "string")
    # The finding's, or "xid".
    code: str = define_field(6, "string")
    xid: int | None = define_field(7, "uint32")
    # The jobs or claims that held the GPU, with commas. For an adapter, those of the whole node.
    job: str = define_field(8, "string")
    # Their users, likewise. Both are absent if they are hidden.
    user: str = define_field(9, "string")
    model: str = define_field(10, "string")
    message: str = define_field(11, "string")
    # Its name then.
    adapter: str = define_field(12, "string")
    # Of a finding that has ended.
    end_time: str = define_field(13, "string")
    # The node that the part was last seen in, if that is another.
    moved_to: str = define_field(14, "string")
    simulated: bool | None = define_field(15, "bool")


class MapGroup(Message):
    """What one page has of a group. With `search`, only the GPUs that match are counted."""
    __slots__ = ()
    name: str = define_field(1, "string")
    # Simulated GPUs are never added to real ones.
    simulated: bool | None = define_field(2, "bool")
    gpus: int | None = define_field(3, "uint32")
    free: int | None = define_field(4, "uint32")


class MapNode(Message):
    __slots__ = ()
    node: str = define_field(1, "string")
    # Of its first GPU.
    type: str = define_field(2, "string")
    simulated: bool | None = define_field(3, "bool")
    # These have an item for each GPU, in the order of `gpus`. A load is rounded, or -1 if it is
    # unknown.
    states: list[MapState] = define_field(4, "MapState", "list")
    busy_percents: list[int] = define_field(5, "int32", "list")
    # If asked for. It is empty for nobody or a hidden name, and ends in " +" if there are others.
    users: list[str] = define_field(6, "string", "list")
    # Only with `search`.
    matches: list[bool] = define_field(7, "bool", "list")
    # Absent if it is in none.
    group: str = define_field(8, "string")


class MapReply(Message):
    __slots__ = ()
    # Those that have a GPU, in order of name.
    nodes: list[MapNode] = define_field(1, "MapNode", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")
    # Only on the last page: the mean of all the pages' known loads.
    busy_percent: float | None = define_field(3, "double")
    groups: list[MapGroup] = define_field(4, "MapGroup", "list")
    # Up to 8 users, and up to 8 jobs or claims, whose own names match `search`. A name that is one
    # of its words comes in addition.
    users: list[str] = define_field(5, "string", "list")
    jobs: list[str] = define_field(6, "string", "list")
    # Up to 8 that this page's nodes could be grouped by.
    label_names: list[str] = define_field(7, "string", "list")


class MapRequest(Message):
    """The least that is needed to draw every GPU."""
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # The next_page_token of the previous page.
    page_token: str = define_field(2, "string")
    # "partition", "type" or "label:NAME". A node is then listed once for each group, with its GPUs
    # in that group.
    by: str = define_field(3, "string")
    # Up to 8 words, with spaces between them. It leaves out the nodes with no GPU that matches them
    # all. docs/page.md says what a word matches.
    search: str = define_field(4, "string")
    # Also name each GPU's user.
    users: bool | None = define_field(5, "bool")
    # As in Filter.
    labels: str = define_field(6, "string")


class Nic(Message):
    """An Inventory has all but the ports, symptoms and distances; a Load, the name, ports and
    symptoms."""
    __slots__ = ()
    # "mlx5_0"
    name: str = define_field(1, "string")
    # Absent for a software device.
    pci: str = define_field(2, "string")
    pci_id: str = define_field(3, "string")
    # As for a Device.
    pci_path: str = define_field(4, "string")
    driver: str = define_field(5, "string")
    model: str = define_field(6, "string")
    board: str = define_field(7, "string")
    firmware: str = define_field(8, "string")
    guid: str = define_field(9, "string")
    numa_node: int | None = define_field(10, "uint32")
    cpus: str = define_field(11, "string")
    # Absent if the agent has no parameter files.
    params: DeviceParams = define_field(12, "DeviceParams")
    ports: list[Port] = define_field(13, "Port", "list")
    # The distance to each GPU, where it is known.
    distances: list[GpuDistance] = define_field(14, "GpuDistance", "list")
    pcie: PcieLimits = define_field(15, "PcieLimits")
    symptoms: Symptoms = define_field(16, "Symptoms")


class NodeAdapters(Message):
    __slots__ = ()
    node: str = define_field(1, "string")
    simulated: bool | None = define_field(2, "bool")
    # Without their distances.
    nics: list[Nic] = define_field(3, "Nic", "list")


class NodeHardware(Message):
    __slots__ = ()
    inventory: Inventory = define_field(1, "Inventory")
    # The condition of each of the inventory's devices, or 0 for none.
    conditions: list[Reason] = define_field(2, "Reason", "list")
    # Why all this may be out of date: stale, name_clash, paused, hung or starting.
    doubt: Reason = define_field(3, "Reason")
    # The controller's Gres= for a dynamic node, or for any node if the aggregator has no
    # slurm.conf.
    controller_gres: str = define_field(4, "string")


class NodeLabels(Message):
    __slots__ = ()
    node: str = define_field(1, "string")
    # In order of name.
    labels: dict[str, str] = define_field(2, "Label", "map")
    simulated: bool | None = define_field(3, "bool")


class NodeReply(Message):
    """Everything about one node. `gpuroll-agent show` prints this too, without what only an
    aggregator knows: ages, states, indexes and records."""
    __slots__ = ()
    node: str = define_field(1, "string")
    gpus: list[Gpu] = define_field(2, "Gpu", "list")
    records: list[Record] = define_field(3, "Record", "list")
    findings: list[Finding] = define_field(4, "Finding", "list")
    stale: bool | None = define_field(5, "bool")
    age_ms: int | None = define_field(6, "uint64")
    interval_ms: int | None = define_field(7, "uint32")
    host: str = define_field(8, "string")
    agent_version: str = define_field(9, "string")
    cpu: CpuTopology = define_field(10, "CpuTopology")
    simulated: bool | None = define_field(11, "bool")
    nics: list[Nic] = define_field(12, "Nic", "list")
    slurm: SlurmNode = define_field(13, "SlurmNode")
    # Left out by ignore_device. Runtimes still count them.
    ignored: list[Device] = define_field(14, "Device", "list")
    # In order of name.
    labels: dict[str, str] = define_field(15, "Label", "map")
    kubernetes: KubernetesNode = define_field(16, "KubernetesNode")


class NodeRequest(Message):
    __slots__ = ()
    name: str = define_field(1, "string")


class NodeRevision(Message):
    __slots__ = ()
    node: str = define_field(1, "string")
    revision: int | None = define_field(2, "uint64")


class NodeState(Message):
    """A node as a subscriber keeps it."""
    __slots__ = ()
    node: str = define_field(1, "string")
    gpus: list[Gpu] = define_field(2, "Gpu", "list")
    findings: list[Finding] = define_field(3, "Finding", "list")
    stale: bool | None = define_field(4, "bool")
    labels: dict[str, str] = define_field(5, "Label", "map")


class Obstacle(Message):
    """What keeps a job that waits from some idle GPUs."""
    __slots__ = ()
    # A word, such as "cpus". docs/slurm.md lists them.
    cause: str = define_field(1, "string")
    message: str = define_field(2, "string")
    gpus: int | None = define_field(3, "uint32")
    # A host list.
    nodes: str = define_field(4, "string")


class ParamsSection(Message):
    """A section of a device-parameter file that gave a device some of its values."""
    __slots__ = ()
    name: str = define_field(1, "string")
    file: str = define_field(2, "string")
    line: int | None = define_field(3, "uint32")
    # The keys whose values came from this section.
    keys: list[str] = define_field(4, "string", "list")


class PcieLimits(Message):
    """The most that the two ends of a device's PCIe link can do. The link should run at the
    lower."""
    __slots__ = ()
    # Lanes.
    width: int | None = define_field(1, "uint32")
    # 1 for 2.5 GT/s, up to 6 for 64 GT/s.
    generation: int | None = define_field(2, "uint32")
    # Both are absent if the slot cannot be seen, as in some VMs.
    slot_width: int | None = define_field(3, "uint32")
    slot_generation: int | None = define_field(4, "uint32")


class PcieShortfall(Message):
    """A PCIe link that is narrower or slower than both of its ends can be, and not to save
    power."""
    __slots__ = ()
    width: int | None = define_field(1, "uint32")
    expected_width: int | None = define_field(2, "uint32")
    # These two are absent if only the width is known to be short.
    generation: int | None = define_field(3, "uint32")
    expected_generation: int | None = define_field(4, "uint32")
    # The PCI address of the switch whose uplink it is. Absent if it is the device's own link.
    bridge: str = define_field(5, "string")


class Placement(Message):
    """What one node would give."""
    __slots__ = ()
    node: str = define_field(1, "string")
    indexes: list[int] = define_field(2, "uint32", "list")
    # From each of those GPUs. Empty if they are whole.
    shares: list[int] = define_field(3, "uint64", "list")
    # Of each of those GPUs.
    ids: list[str] = define_field(4, "string", "list")
    # Or several, with commas.
    type: str = define_field(5, "string")
    simulated: bool | None = define_field(6, "bool")
    # The next three are set with `near`, if they are known. The slowest connection between the
    # GPUs: nvlink, xgmi, or a Distance.
    link: str = define_field(7, "string")
    # The closest RDMA adapter that is not down.
    nic: str = define_field(8, "string")
    # The adapter's distance from the farthest of the GPUs.
    nic_distance: Distance = define_field(9, "Distance")
    # Where Slurm would grant it: the default one, if that does.
    partition: str = define_field(10, "string")
    # Of each of the GPUs, with "" for one that has none.
    uuids: list[str] = define_field(11, "string", "list")
    # Only in a Claim. On one machine, places with the same scope name the same cards, whichever
    # node and aggregator they are from. It is "kernel", or the agent's id if that reads a recorded
    # machine.
    card_scope: str = define_field(12, "string")
    # The node's value of the label that the request names in `same`.
    same_value: str = define_field(13, "string")


class Port(Message):
    __slots__ = ()
    number: int | None = define_field(1, "uint32")
    # The kernel's word in lower case: "active", "down".
    state: str = define_field(2, "string")
    # Likewise: "linkup", "polling".
    physical_state: str = define_field(3, "string")
    # "InfiniBand" or "Ethernet".
    link_layer: str = define_field(4, "string")
    # "400 Gb/sec (4X NDR)". A port that is down has one too.
    rate: str = define_field(5, "string")
    rate_gbps: float | None = define_field(6, "double")
    received_bytes: int | None = define_field(7, "uint64")
    sent_bytes: int | None = define_field(8, "uint64")
    received_bytes_per_second: float | None = define_field(9, "double")
    sent_bytes_per_second: float | None = define_field(10, "double")
    # A byte count is stuck at the maximum of its 32-bit counter.
    saturated: bool | None = define_field(11, "bool")
    # These four counters have 8 or 16 bits, and also stick at their maximum.
    symbol_errors: int | None = define_field(12, "uint64")
    receive_errors: int | None = define_field(13, "uint64")
    link_downs: int | None = define_field(14, "uint64")
    link_recoveries: int | None = define_field(15, "uint64")
    # For how long the agent has seen it not active, if it is known to be cabled: the agent has seen
    # its link up, or it has counted traffic or a lost link. A port that was never cabled has none.
    down_ms: int | None = define_field(16, "uint64")
    # The most that the agent has seen, if it is active at less.
    best_rate_gbps: float | None = define_field(17, "double")


class ProblemsReply(Message):
    __slots__ = ()
    # Errors first. Nodes with the same finding are folded together.
    findings: list[Finding] = define_field(1, "Finding", "list")
    # How many are in force, on any nodes. Absent if there is none.
    silences: int | None = define_field(2, "uint32")


class ProblemsRequest(Message):
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    partitions: str = define_field(2, "string")
    # As in Filter.
    labels: str = define_field(3, "string")


class Process(Message):
    """A process that has a GPU open. Command lines and environments are never read."""
    __slots__ = ()
    pid: int | None = define_field(1, "uint32")
    # The user's name, or else the numeric id.
    user: str = define_field(2, "string")
    # The Slurm job's id or SLUID, from the cgroup.
    job: str = define_field(3, "string")
    # The kernel's short name for it.
    name: str = define_field(4, "string")
    uid: int | None = define_field(5, "uint32")
    # The first 12 digits of its container's id, from the cgroup.
    container: str = define_field(6, "string")
    # On this GPU.
    memory_bytes: int | None = define_field(7, "uint64")
    # Its own load, never the whole GPU's.
    busy_percent: float | None = define_field(8, "double")
    # It computes and does not just draw, as far as the driver can tell.
    computes: bool | None = define_field(9, "bool")
    # It is a display server, a monitor or the like, and does not count as use of the GPU.
    ignored: bool | None = define_field(10, "bool")
    # For how long the agent has seen it do nothing, on any GPU of the node. Absent if it cannot
    # tell.
    idle_ms: int | None = define_field(11, "uint64")
    # Its Kubernetes pod, from the cgroup.
    pod_uid: str = define_field(12, "string")


class Program(Message):
    """The processes on a GPU that have the same user, name and job."""
    __slots__ = ()
    # The user's name, or else the numeric id. Absent if unknown or hidden.
    user: str = define_field(1, "string")
    # Its user's text.
    name: str = define_field(2, "string")
    memory_bytes: int | None = define_field(3, "uint64")
    idle_ms: int | None = define_field(4, "uint64")
    # The Slurm job that it runs in.
    job: str = define_field(5, "string")
    # It is part of an entry of Gpu.unclaimed.
    unclaimed: bool | None = define_field(6, "bool")


class QueueReply(Message):
    __slots__ = ()
    # In order of position.
    waiting: list[Waiter] = define_field(1, "Waiter", "list")
    # Absent on the last page.
    next_page_token: str = define_field(2, "string")


class QueueRequest(Message):
    __slots__ = ()
    # Or controllers. A list with commas. By default, everyone.
    owners: str = define_field(1, "string")
    # The next_page_token of the previous page.
    page_token: str = define_field(2, "string")


class Readings(Message):
    """Values that are nearly always the same on a healthy card."""
    __slots__ = ()
    pcie_width: int | None = define_field(1, "uint32")
    # An idle GPU may lower it.
    pcie_generation: int | None = define_field(2, "uint32")
    # Packets sent again, since the driver was loaded.
    pcie_replays: int | None = define_field(3, "uint64")
    # On all its NVLinks or XGMI links, likewise.
    link_errors: int | None = define_field(4, "uint64")
    # ECC errors since the card was made.
    lifetime_corrected_errors: int | None = define_field(5, "uint64")
    lifetime_uncorrected_errors: int | None = define_field(6, "uint64")
    # Likewise.
    sram_uncorrected_errors: int | None = define_field(7, "uint64")
    retired_pages: int | None = define_field(8, "uint32")
    # One more bad row in such a bank cannot be remapped.
    banks_without_spare_rows: int | None = define_field(9, "uint32")


class ReasonCount(Message):
    __slots__ = ()
    # A State or Reason as a lower-case word, or another such as cpu_full.
    reason: str = define_field(1, "string")
    count: int = define_field(2, "uint32", "known")


class Record(Message):
    """A sharing record ("gpu") or a shared one ("shard", "mps") after the merge."""
    __slots__ = ()
    name: str = define_field(1, "string")
    count: int | None = define_field(2, "uint64")
    type: str = define_field(3, "string")
    files: list[str] = define_field(4, "string", "list")
    cores: str = define_field(5, "string")
    links: str = define_field(6, "string")
    # Of amd, count_only, env_default (all vendors, since none was named), env_uuid, explicit,
    # intel, nvidia, one_sharing and opencl.
    flags: list[str] = define_field(7, "string", "list")
    # Where it was configured. Absent if it was only detected.
    file: str = define_field(8, "string")
    line: int | None = define_field(9, "uint32")


class ReleaseReply(Message):
    __slots__ = ()
    id: str = define_field(1, "string")


class ReleaseRequest(Message):
    __slots__ = ()
    id: str = define_field(1, "string")
    # An idempotency key. Repeating the release with it succeeds instead of giving `not_found`.
    key: str = define_field(2, "string")


class RenewReply(Message):
    __slots__ = ()
    claim: Claim = define_field(1, "Claim")


class RenewRequest(Message):
    __slots__ = ()
    id: str = define_field(1, "string")
    # By default, the claim's current lease.
    ttl_ms: int | None = define_field(2, "uint64")
    # In place of `ttl_ms`, for work that runs under the claim. The lease is not started again or
    # shortened. It is only made to last this much longer, or its own length if that is less, so 0
    # just reads the claim. Not even an admin's key may send this for someone else's claim.
    at_least_ms: int | None = define_field(3, "uint64")


class Reply(Message):
    __slots__ = ()
    error: Error = define_field(1, "Error")
    status: StatusReply = define_field(2, "StatusReply")
    gpus: GpusReply = define_field(3, "GpusReply")
    free: FreeReply = define_field(4, "FreeReply")
    inventory: InventoryReply = define_field(5, "InventoryReply")
    node: NodeReply = define_field(6, "NodeReply")
    problems: ProblemsReply = define_field(7, "ProblemsReply")
    forget: ForgetReply = define_field(8, "ForgetReply")
    topo: TopoReply = define_field(9, "TopoReply")
    gres: GresReply = define_field(10, "GresReply")
    hardware: HardwareReply = define_field(11, "HardwareReply")
    snapshot: SnapshotReply = define_field(12, "SnapshotReply")
    events: EventsReply = define_field(13, "EventsReply")
    fit: FitReply = define_field(14, "FitReply")
    claim: ClaimReply = define_field(15, "ClaimReply")
    renew: RenewReply = define_field(16, "RenewReply")
    release: ReleaseReply = define_field(17, "ReleaseReply")
    claims: ClaimsReply = define_field(18, "ClaimsReply")
    disable: DisableReply = define_field(19, "DisableReply")
    enable: EnableReply = define_field(20, "EnableReply")
    freq: FreqReply = define_field(21, "FreqReply")
    job: JobOutput = define_field(22, "JobOutput")
    jobs: JobsOutput = define_field(23, "JobsOutput")
    users: UsersOutput = define_field(24, "UsersOutput")
    idle: IdleOutput = define_field(25, "IdleOutput")
    map: MapReply = define_field(26, "MapReply")
    queue: QueueReply = define_field(27, "QueueReply")
    report: ReportReply = define_field(28, "ReportReply")
    history: HistoryReply = define_field(29, "HistoryReply")
    adapters: AdaptersReply = define_field(40, "AdaptersReply")
    silence: SilenceReply = define_field(41, "SilenceReply")
    unsilence: UnsilenceReply = define_field(42, "UnsilenceReply")
    silences: SilencesReply = define_field(43, "SilencesReply")
    faults: FaultsReply = define_field(44, "FaultsReply")
    leader: LeaderReply = define_field(45, "LeaderReply")
    labels: LabelsReply = define_field(50, "LabelsReply")
    # Set if the request was for the leader, and this aggregator does not lead. The answer is then
    # an error, or a list from its copy of the store.
    ask_leader: LeaderReply = define_field(100, "LeaderReply")


class ReportReply(Message):
    __slots__ = ()
    rows: list[ReportRow] = define_field(1, "ReportRow", "list")
    # Of all the rows, including those left out.
    total: ReportRow = define_field(2, "ReportRow")
    # By `limit`.
    rows_left_out: int | None = define_field(3, "uint32")
    # Of the total's GPU-hours. Absent if there are none.
    measured_percent: float | None = define_field(4, "double")
    since: str = define_field(5, "string")
    until: str = define_field(6, "string")
    # Set if the history starts later than the period.
    kept_since: str = define_field(7, "string")
    # That of the days, such as "CET".
    time_zone: str = define_field(8, "string")
    # Use that is newer than this may not be counted yet.
    age_ms: int | None = define_field(9, "uint64")
    # How much of the period went by with the aggregator stopped or unable to write. What began and
    # ended in that time is missing.
    unrecorded_ms: int | None = define_field(10, "uint64")
    # Why the end of the period is not being recorded. Then `measured_percent` is absent.
    history_failure: str = define_field(11, "string")


class ReportRequest(Message):
    __slots__ = ()
    # By default, 7 days before the end.
    since: str = define_field(1, "string")
    # By default, now.
    until: str = define_field(2, "string")
    # Any of "user" (the default), "account", "partition", "type", "node", "job" and "day".
    by: list[str] = define_field(3, "string", "list")
    filter: Filter = define_field(4, "Filter")
    # Selects by account. A list with commas.
    accounts: str = define_field(5, "string")
    # What puts a row first: "gpu_hours" (the default), "idle_hours", "busy_hours", "energy_kwh" or
    # "jobs". Days are always in order.
    sort: str = define_field(6, "string")
    # Gives only the first rows. Without it, a report of over 100,000 rows is refused.
    limit: int | None = define_field(7, "uint32")


class ReportRow(Message):
    """The use that agrees on what was grouped by. Shares count as their part of a GPU."""
    __slots__ = ()
    # These seven are set only if grouped by, and then only if the use has one. A job's row also has
    # its user, account and partition.
    user: str = define_field(1, "string")
    account: str = define_field(2, "string")
    partition: str = define_field(3, "string")
    type: str = define_field(4, "string")
    node: str = define_field(5, "string")
    # Or a claim. Each run of a requeued job has a row.
    job: str = define_field(6, "string")
    # "2026-03-01", in the aggregator's time zone.
    day: str = define_field(7, "string")
    # The jobs and claims that held a GPU in the period.
    jobs: int | None = define_field(8, "uint32")
    # Held by jobs and claims, or used without either.
    gpu_hours: float | None = define_field(9, "double")
    # The part of those whose load is known.
    measured_hours: float | None = define_field(10, "double")
    # The work done in those. A share's can exceed them.
    busy_hours: float | None = define_field(11, "double")
    # The measured hours with a load under 1%.
    idle_hours: float | None = define_field(12, "double")
    # Absent if no power was measured.
    energy_kwh: float | None = define_field(13, "double")
    # The part of `gpu_hours` that had no job or claim.
    unclaimed_hours: float | None = define_field(14, "double")
    # Absent if nothing was measured.
    mean_busy_percent: float | None = define_field(15, "double")
    # These three are set where a row is about GPUs and not about who used them, which means that
    # only type, node and day group and select. They cover the time in which the nodes reported. The
    # GPU-hours that were in service.
    capacity_hours: float | None = define_field(16, "double")
    # How much of that was held or used.
    held_percent: float | None = define_field(17, "double")
    # The same, weighted by load.
    utilization_percent: float | None = define_field(18, "double")
    # This and the next two go with `job`. The name is its user's text.
    name: str = define_field(19, "string")
    start_time: str = define_field(20, "string")
    # When it was last seen. Absent while it runs.
    end_time: str = define_field(21, "string")
    # Simulated use is never in one row with real use.
    simulated: bool | None = define_field(22, "bool")


class Request(Message):
    __slots__ = ()
    status: StatusRequest = define_field(2, "StatusRequest")
    gpus: GpusRequest = define_field(3, "GpusRequest")
    free: FreeRequest = define_field(4, "FreeRequest")
    inventory: InventoryRequest = define_field(5, "InventoryRequest")
    node: NodeRequest = define_field(6, "NodeRequest")
    problems: ProblemsRequest = define_field(7, "ProblemsRequest")
    forget: ForgetRequest = define_field(8, "ForgetRequest")
    topo: TopoRequest = define_field(9, "TopoRequest")
    gres: GresRequest = define_field(10, "GresRequest")
    hardware: HardwareRequest = define_field(11, "HardwareRequest")
    snapshot: SnapshotRequest = define_field(12, "SnapshotRequest")
    events: EventsRequest = define_field(13, "EventsRequest")
    fit: FitRequest = define_field(14, "FitRequest")
    claim: ClaimRequest = define_field(15, "ClaimRequest")
    renew: RenewRequest = define_field(16, "RenewRequest")
    release: ReleaseRequest = define_field(17, "ReleaseRequest")
    claims: ClaimsRequest = define_field(18, "ClaimsRequest")
    disable: DisableRequest = define_field(19, "DisableRequest")
    enable: EnableRequest = define_field(20, "EnableRequest")
    freq: FreqRequest = define_field(21, "FreqRequest")
    job: JobRequest = define_field(22, "JobRequest")
    jobs: JobsRequest = define_field(23, "JobsRequest")
    users: UsersRequest = define_field(24, "UsersRequest")
    idle: IdleRequest = define_field(25, "IdleRequest")
    map: MapRequest = define_field(26, "MapRequest")
    queue: QueueRequest = define_field(27, "QueueRequest")
    report: ReportRequest = define_field(28, "ReportRequest")
    history: HistoryRequest = define_field(29, "HistoryRequest")
    adapters: AdaptersRequest = define_field(40, "AdaptersRequest")
    silence: SilenceRequest = define_field(41, "SilenceRequest")
    unsilence: UnsilenceRequest = define_field(42, "UnsilenceRequest")
    silences: SilencesRequest = define_field(43, "SilencesRequest")
    faults: FaultsRequest = define_field(44, "FaultsRequest")
    leader: LeaderRequest = define_field(45, "LeaderRequest")
    labels: LabelsRequest = define_field(50, "LabelsRequest")
    # How long the client will wait for the reply. After that, the request may be dropped.
    timeout_ms: int | None = define_field(100, "uint64")


class Sample(Message):
    """Topic "sample/NODE/". One for each report. It does not move the revision."""
    __slots__ = ()
    node: str = define_field(1, "string")
    # Of the row that each of the load's `gpus` belongs to.
    ids: list[str] = define_field(2, "string", "list")
    # The load as the agent sent it. A gap in its `sequence` shows lost samples.
    load: Load = define_field(3, "Load")
    age_ms: int | None = define_field(4, "uint64")
    simulated: bool | None = define_field(5, "bool")


class Shares(Message):
    """A GPU's shared record."""
    __slots__ = ()
    kind: ShareKind = define_field(1, "ShareKind")
    total: int | None = define_field(2, "uint64")
    used: int | None = define_field(3, "uint64")


class Silence(Message):
    """A finding that an admin has hidden on some nodes for a time."""
    __slots__ = ()
    # It follows from the code, the nodes and `match`.
    id: str = define_field(1, "string")
    code: str = define_field(2, "string")
    # A host list.
    nodes: str = define_field(3, "string")
    # If set, it hides only the findings whose message has these words.
    match: str = define_field(4, "string")
    reason: str = define_field(5, "string")
    # The key or user who made it. Absent if unknown or hidden.
    by: str = define_field(6, "string")
    expires_in_ms: int | None = define_field(7, "uint64")


class SilenceReply(Message):
    __slots__ = ()
    silence: Silence = define_field(1, "Silence")


class SilenceRequest(Message):
    """One with the same code, nodes and `match` is replaced."""
    __slots__ = ()
    code: str = define_field(1, "string")
    nodes: str = define_field(2, "string")
    match: str = define_field(3, "string")
    reason: str = define_field(4, "string")
    # At most a year.
    for_ms: int | None = define_field(5, "uint64")


class SilencesReply(Message):
    __slots__ = ()
    # The first to end comes first.
    silences: list[Silence] = define_field(1, "Silence", "list")


class SilencesRequest(Message):
    __slots__ = ()


class SlurmNode(Message):
    """A node as Slurm's controller has it."""
    __slots__ = ()
    # In lower case: "mixed+drain".
    state: str = define_field(1, "string")
    reason: str = define_field(2, "string")
    partitions: list[str] = define_field(3, "string", "list")
    free_cpus: int | None = define_field(4, "uint64")
    free_memory_bytes: int | None = define_field(5, "uint64")


class SnapshotReply(Message):
    __slots__ = ()
    epoch: int | None = define_field(1, "uint64")
    # This page's nodes are as they were after that change.
    revision: int | None = define_field(2, "uint64")
    # In order of name.
    nodes: list[NodeState] = define_field(3, "NodeState", "list")
    # Absent on the last page.
    next_page_token: str = define_field(4, "string")
    # As in "head1@0.0.0.0:7610".
    aggregator: str = define_field(5, "string")
    # It grants claims now.
    authority: bool | None = define_field(6, "bool")


class SnapshotRequest(Message):
    __slots__ = ()
    # A host list. By default, all nodes.
    nodes: str = define_field(1, "string")
    # The number of rows, from 1 to 500, by default 500. A page never ends in the middle of a node.
    page_size: int | None = define_field(2, "uint32")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")
    # As in Filter.
    labels: str = define_field(4, "string")


class StatusReply(Message):
    __slots__ = ()
    nodes: int = define_field(1, "uint32", "known")
    nodes_fresh: int = define_field(2, "uint32", "known")
    gpus: int = define_field(3, "uint32", "known")
    # Since the aggregator started, rejected ones included.
    reports_received: int | None = define_field(4, "uint64")
    # Malformed, or past a limit.
    reports_rejected: int | None = define_field(5, "uint64")
    nodes_simulated: int | None = define_field(6, "uint32")
    # Configured shards, free or not.
    shard: int | None = define_field(7, "uint64")
    # Configured MPS shares, free or not.
    mps: int | None = define_field(8, "uint64")
    # Of the oldest report among the fresh nodes.
    age_ms: int | None = define_field(9, "uint64")
    uptime_ms: int | None = define_field(10, "uint64")
    version: str = define_field(11, "string")
    claims: int | None = define_field(12, "uint32")
    # Why the last write to disk failed, if it did.
    store_failure: str = define_field(13, "string")
    # Nodes that report to several aggregators, and on which this one may not grant claims.
    nodes_without_authority: int | None = define_field(14, "uint32")
    # This and the next three also count from the aggregator's start.
    requests_received: int | None = define_field(15, "uint64")
    # Malformed, past a limit, or beyond the caller's role.
    requests_rejected: int | None = define_field(16, "uint64")
    # Handshakes with a key that is not allowed.
    keys_refused: int | None = define_field(17, "uint64")
    # For flooding, or for a revoked key.
    connections_cut: int | None = define_field(18, "uint64")
    # As in "head1@0.0.0.0:7610".
    aggregator: str = define_field(19, "string")
    # It grants claims now.
    authority: bool | None = define_field(20, "bool")
    # Set while reports come faster than they can be taken in: how long one may wait for its turn.
    behind_ms: int | None = define_field(21, "uint64")
    # Loads that were passed over while it was behind.
    reports_dropped: int | None = define_field(22, "uint64")
    # Their clients had too many unread.
    replies_dropped: int | None = define_field(23, "uint64")
    # Only with etcd.
    leader: LeaderReply = define_field(24, "LeaderReply")


class StatusRequest(Message):
    __slots__ = ()


class Straggler(Message):
    """A GPU that may hold up the rest of its job, or an adapter of its node that may."""
    __slots__ = ()
    node: str = define_field(1, "string")
    # Its id. This and `index` are absent for an adapter.
    gpu: str = define_field(2, "string")
    index: int | None = define_field(3, "uint32")
    # A finding's code, or "power-limit", "power-cap", "heat", "power-supply", "clock-setting",
    # "idle" or "unknown".
    cause: str = define_field(4, "string")
    # A sentence for people, which names the node.
    message: str = define_field(5, "string")


class Symptoms(Message):
    """What the agent has noticed about a card or an adapter. It is absent if there is nothing."""
    __slots__ = ()
    pcie: PcieShortfall = define_field(1, "PcieShortfall")
    # For how long it has been at or near a temperature limit. A break of under 30 s does not count.
    hot_ms: int | None = define_field(2, "uint64")
    # Likewise, for how long heat or the power supply has cut its clocks. A power cap does not
    # count.
    throttled_ms: int | None = define_field(3, "uint64")
    # By how much each counter has risen in the past 50 to 60 minutes, while the agent watched.
    recent_corrected_errors: int | None = define_field(4, "uint64")
    recent_pcie_replays: int | None = define_field(5, "uint64")
    # For an adapter: its ports' symbol and receive errors.
    recent_link_errors: int | None = define_field(6, "uint64")
    # Only for an adapter.
    recent_link_downs: int | None = define_field(7, "uint64")


class TopoReply(Message):
    __slots__ = ()
    node: str = define_field(1, "string")
    rows: list[TopoRow] = define_field(2, "TopoRow", "list")
    age_ms: int | None = define_field(3, "uint64")
    stale: bool | None = define_field(4, "bool")
    simulated: bool | None = define_field(5, "bool")


class TopoRequest(Message):
    __slots__ = ()
    # The node's name.
    name: str = define_field(1, "string")


class TopoRow(Message):
    """A GPU or an adapter."""
    __slots__ = ()
    # "GPU" and its index, or the adapter's name.
    name: str = define_field(1, "string")
    pci: str = define_field(2, "string")
    numa_node: int | None = define_field(3, "uint32")
    cpus: str = define_field(4, "string")
    # The connection to each row in turn: "X" for itself, "NV" and a number of NVLinks, "XGMI", a
    # Distance in capitals, or "-" if it is unknown.
    ways: list[str] = define_field(5, "string", "list")


class UnsilenceReply(Message):
    __slots__ = ()
    silence: Silence = define_field(1, "Silence")


class UnsilenceRequest(Message):
    __slots__ = ()
    id: str = define_field(1, "string")


class Update(Message):
    """What libgpuroll's watcher gives, and `gpuroll watch --json` prints. It does not cross the
    wire."""
    __slots__ = ()
    kind: UpdateKind = define_field(1, "UpdateKind")
    epoch: int | None = define_field(2, "uint64")
    revision: int | None = define_field(3, "uint64")
    gpus: list[Gpu] = define_field(4, "Gpu", "list")
    removed: list[str] = define_field(5, "string", "list")
    # Of a change or a load.
    node: str = define_field(6, "string")
    # All findings of that node, or in a snapshot those of every node.
    findings: list[Finding] = define_field(7, "Finding", "list")
    events: list[Event] = define_field(8, "Event", "list")
    # Why contact was lost, or why a further snapshot was needed.
    cause: str = define_field(9, "string")
    # A snapshot has these three, and a new snapshot comes when one of them changes. The one that is
    # followed, named as in a Heartbeat.
    aggregator: str = define_field(10, "string")
    # It grants claims now.
    authority: bool | None = define_field(11, "bool")
    # It is not the first that the client names.
    fallback: bool | None = define_field(12, "bool")
    # Of the node of a change.
    labels: dict[str, str] = define_field(13, "Label", "map")


class Usage(Message):
    """What a job or a user holds. Loads are means over the GPUs that give one, as a percentage of
    what is held: a quarter share that keeps its card 10% busy has 40. They are at most 100."""
    __slots__ = ()
    job: str = define_field(1, "string")
    user: str = define_field(2, "string")
    jobs: int | None = define_field(3, "uint32")
    # Held whole.
    gpus: int | None = define_field(4, "uint32")
    shares: int | None = define_field(5, "uint64")
    # Or several, with commas.
    type: str = define_field(6, "string")
    # A host list.
    nodes: str = define_field(7, "string")
    busy_percent: float | None = define_field(8, "double")
    recent_busy_percent: float | None = define_field(9, "double")
    memory_bytes: int | None = define_field(10, "uint64")
    # For `idle`: the shortest among its idle GPUs.
    idle_ms: int | None = define_field(11, "uint64")
    # For `idle`: lost. For `job`: held since its start. Shares count as their part of a GPU.
    gpu_hours: float | None = define_field(12, "double")
    simulated: bool | None = define_field(13, "bool")
    # How many of its GPUs, whole or shared, are idle now. Absent if that is known for none of them.
    gpus_idle: int | None = define_field(14, "uint32")
    # With commas. Only if the request asked for them.
    gpu_ids: str = define_field(15, "string")
    # For `idle`: all that the job holds, idle or not, and whatever the filter selects.
    gpus_held: int | None = define_field(16, "uint32")
    shares_held: int | None = define_field(17, "uint64")
    # Some of what it holds is not shown to be idle.
    partly: bool | None = define_field(18, "bool")
    # Of a job. Its name and account are its user's text. "pending", "running" or "ended". An array
    # runs if any task does.
    state: str = define_field(19, "string")
    name: str = define_field(20, "string")
    account: str = define_field(21, "string")
    # Or several, with commas, while it waits.
    partition: str = define_field(22, "string")
    # Of its time limit. Absent if it has none.
    time_left_ms: int | None = define_field(23, "uint64")
    # For a job that is known to hold no GPU: Slurm's own word, such as "cancelled".
    scheduler_state: str = define_field(24, "string")
    # Of a job that has ended, in RFC 3339.
    end_time: str = define_field(25, "string")
    # The GPUs that a user uses with no job or claim. That use counts in the loads, the memory, the
    # nodes and `gpus_idle`, but not in `jobs`, `gpus` or `shares`.
    gpus_unclaimed: int | None = define_field(26, "uint32")
    # For idle unclaimed use: its process with the most memory.
    program: str = define_field(27, "string")
    pid: int | None = define_field(28, "uint32")
    # For `job`, from the history. The hours and the energy are as in ReportRow. Also for `idle`
    # with `below_percent`, over `for_ms`.
    mean_busy_percent: float | None = define_field(29, "double")
    # The most that it used on any one GPU.
    peak_memory_bytes: int | None = define_field(30, "uint64")
    # What that GPU has.
    gpu_memory_bytes: int | None = define_field(31, "uint64")
    measured_hours: float | None = define_field(32, "double")
    busy_hours: float | None = define_field(33, "double")
    idle_hours: float | None = define_field(34, "double")
    energy_kwh: float | None = define_field(35, "double")
    start_time: str = define_field(36, "string")
    elapsed_ms: int | None = define_field(37, "uint64")
    # It ended while the aggregator could not see it, so it is counted only until it was last seen.
    end_unseen: bool | None = define_field(38, "bool")


class UsersOutput(Message):
    __slots__ = ()
    # In order of name.
    users: list[Usage] = define_field(1, "Usage", "list")
    # GPUs whose allocation is unknown.
    gpus_unknown: int | None = define_field(2, "uint32")
    # Of the oldest report counted.
    age_ms: int | None = define_field(3, "uint64")
    # Absent on the last page.
    next_page_token: str = define_field(4, "string")
    # Held GPUs whose holder is hidden from the aggregator.
    gpus_hidden: int | None = define_field(5, "uint32")


class UsersRequest(Message):
    __slots__ = ()
    filter: Filter = define_field(1, "Filter")
    # Entries: up to 2000, the default. A page ends with a node.
    page_size: int | None = define_field(2, "uint32")
    # The next_page_token of the previous page.
    page_token: str = define_field(3, "string")


class Waiter(Message):
    """A request in the queue."""
    __slots__ = ()
    id: str = define_field(1, "string")
    # From 1.
    position: int | None = define_field(2, "uint32")
    owner: str = define_field(3, "string")
    # As in a Claim.
    gres: str = define_field(4, "string")
    waited_ms: int | None = define_field(5, "uint64")
    node_count: int | None = define_field(6, "uint32")
    # The host list that it is limited to.
    nodes: str = define_field(7, "string")
    note: str = define_field(8, "string")
    # Those that it names.
    gpus: list[str] = define_field(9, "string", "list")
    # Why no node could serve it, even if every claim ended.
    obstacle: str = define_field(10, "string")
    # These two are as in its request.
    labels: str = define_field(11, "string")
    same: str = define_field(12, "string")
    # As in a Claim.
    controller: str = define_field(13, "string")


class Waiting(Message):
    """A job that waits, a component of one, or the tasks of an array that do."""
    __slots__ = ()
    job: str = define_field(1, "string")
    # Slurm's.
    reason: str = define_field(2, "string")
    # In RFC 3339. Absent until Slurm has planned the job.
    expected_start: str = define_field(3, "string")
    # What it asks for in all, such as "gpu:a100:8".
    gres: str = define_field(4, "string")
    # Those of its type that work, and that nobody holds or uses.
    idle_gpus: int | None = define_field(5, "uint32")
    # Each idle GPU is in one. The largest comes first.
    obstacles: list[Obstacle] = define_field(6, "Obstacle", "list")


finish_schema()
