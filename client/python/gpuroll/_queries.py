# Made from proto/ by client/python/generate.py. Do not edit it; run ./dev record.
"""A method for each query."""

from __future__ import annotations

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
    def _claim(self, fields: Mapping[str, object]) -> HeldClaim: ...

    def status(
        self,
    ) -> m.StatusReply:
        """messages.StatusRequest describes the fields."""
        return self._ask("status", m.StatusReply, {
        })

    def gpus(
        self,
        nodes: str | None = None,
        *,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        lean: bool | None = None,
        page_size: int | None = None,
    ) -> m.GpusReply:
        """messages.GpusRequest describes the fields."""
        return self._ask("gpus", m.GpusReply, {
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "lean": lean,
            "page_size": page_size,
        })

    def free(
        self,
        nodes: str | None = None,
        *,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        user: str | None = None,
        groups: str | None = None,
    ) -> m.FreeReply:
        """messages.FreeRequest describes the fields."""
        return self._ask("free", m.FreeReply, {
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "user": user,
            "groups": groups,
        })

    def inventory(
        self,
        nodes: str | None = None,
        *,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        by: str | Iterable[str] | None = None,
    ) -> m.InventoryReply:
        """messages.InventoryRequest describes the fields."""
        return self._ask("inventory", m.InventoryReply, {
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "by": by,
        })

    def node(
        self,
        name: str | None = None,
    ) -> m.NodeReply:
        """messages.NodeRequest describes the fields."""
        return self._ask("node", m.NodeReply, {
            "name": name,
        })

    def problems(
        self,
        nodes: str | None = None,
        *,
        partitions: str | None = None,
        labels: str | None = None,
    ) -> m.ProblemsReply:
        """messages.ProblemsRequest describes the fields."""
        return self._ask("problems", m.ProblemsReply, {
            "nodes": nodes,
            "partitions": partitions,
            "labels": labels,
        })

    def forget(
        self,
        nodes: str | None = None,
        *,
        stale: bool | None = None,
        page_size: int | None = None,
    ) -> m.ForgetReply:
        """Drops nodes from the view. One whose agent is still running comes back.
        messages.ForgetRequest describes the fields."""
        return self._ask("forget", m.ForgetReply, {
            "nodes": nodes,
            "stale": stale,
            "page_size": page_size,
        })

    def topo(
        self,
        name: str | None = None,
    ) -> m.TopoReply:
        """messages.TopoRequest describes the fields."""
        return self._ask("topo", m.TopoReply, {
            "name": name,
        })

    def gres(
        self,
        nodes: str | None = None,
        *,
        labels: str | None = None,
    ) -> m.GresReply:
        """messages.GresRequest describes the fields."""
        return self._ask("gres", m.GresReply, {
            "nodes": nodes,
            "labels": labels,
        })

    def hardware(
        self,
        nodes: str | None = None,
        *,
        labels: str | None = None,
    ) -> m.HardwareReply:
        """Fetches the inputs of the merge, so that a client can run it with other configuration
        files. messages.HardwareRequest describes the fields."""
        return self._ask("hardware", m.HardwareReply, {
            "nodes": nodes,
            "labels": labels,
        })

    def snapshot(
        self,
        nodes: str | None = None,
        *,
        page_size: int | None = None,
        labels: str | None = None,
    ) -> m.SnapshotReply:
        """messages.SnapshotRequest describes the fields."""
        return self._ask("snapshot", m.SnapshotReply, {
            "nodes": nodes,
            "page_size": page_size,
            "labels": labels,
        })

    def events(
        self,
        nodes: str | None = None,
        *,
        since: Duration | None = None,
        labels: str | None = None,
    ) -> m.EventsReply:
        """messages.EventsRequest describes the fields."""
        return self._ask("events", m.EventsReply, {
            "nodes": nodes,
            "since_ms": since,
            "labels": labels,
        })

    def fit(
        self,
        gres: str | None = None,
        *,
        filter_nodes: str | None = None,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        nodes: int | None = None,
        max_age: Duration | None = None,
        least_loaded: bool | None = None,
        span: bool | None = None,
        near: bool | None = None,
        limit: int | None = None,
        user: str | None = None,
        groups: str | None = None,
        time: Duration | None = None,
        cpus: int | None = None,
        host_memory: Size | None = None,
        reservation: str | None = None,
        memory: Size | None = None,
        gpus: str | Iterable[str] | None = None,
        same: str | None = None,
    ) -> m.FitReply:
        """messages.FitRequest describes the fields."""
        return self._ask("fit", m.FitReply, {
            "gres": gres,
            "filter.nodes": filter_nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "nodes": nodes,
            "max_age_ms": max_age,
            "least_loaded": least_loaded,
            "span": span,
            "near": near,
            "limit": limit,
            "user": user,
            "groups": groups,
            "time_ms": time,
            "cpus": cpus,
            "host_memory_bytes": host_memory,
            "reservation": reservation,
            "memory_bytes": memory,
            "gpus": gpus,
            "same": same,
        })

    def claim(
        self,
        gres: str | None = None,
        *,
        filter_nodes: str | None = None,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        nodes: int | None = None,
        max_age: Duration | None = None,
        least_loaded: bool | None = None,
        span: bool | None = None,
        near: bool | None = None,
        limit: int | None = None,
        fit_user: str | None = None,
        groups: str | None = None,
        time: Duration | None = None,
        cpus: int | None = None,
        host_memory: Size | None = None,
        reservation: str | None = None,
        memory: Size | None = None,
        gpus: str | Iterable[str] | None = None,
        same: str | None = None,
        ttl: Duration | None = None,
        key: str | None = None,
        owner: str | None = None,
        lost: m.Claim | None = None,
        user: str | None = None,
        uid: int | None = None,
        note: str | None = None,
        wait: Duration | None = None,
        lost_whole: m.Claim | None = None,
        tags: Mapping[str, str] | None = None,
        for_user: str | None = None,
    ) -> HeldClaim:
        """messages.ClaimRequest describes the fields."""
        return self._claim({
            "fit.gres": gres,
            "fit.filter.nodes": filter_nodes,
            "fit.filter.type": type,
            "fit.filter.states": states,
            "fit.filter.min_free_memory_bytes": min_free_memory,
            "fit.filter.max_busy_percent": max_busy_percent,
            "fit.filter.reasons": reasons,
            "fit.filter.partitions": partitions,
            "fit.filter.users": users,
            "fit.filter.jobs": jobs,
            "fit.filter.held": held,
            "fit.filter.labels": labels,
            "fit.nodes": nodes,
            "fit.max_age_ms": max_age,
            "fit.least_loaded": least_loaded,
            "fit.span": span,
            "fit.near": near,
            "fit.limit": limit,
            "fit.user": fit_user,
            "fit.groups": groups,
            "fit.time_ms": time,
            "fit.cpus": cpus,
            "fit.host_memory_bytes": host_memory,
            "fit.reservation": reservation,
            "fit.memory_bytes": memory,
            "fit.gpus": gpus,
            "fit.same": same,
            "ttl_ms": ttl,
            "key": key,
            "owner": owner,
            "lost": lost,
            "user": user,
            "uid": uid,
            "note": note,
            "wait_ms": wait,
            "lost_whole": lost_whole,
            "tags": tags,
            "for_user": for_user,
        })

    def renew(
        self,
        id: str | None = None,
        *,
        ttl: Duration | None = None,
        at_least: Duration | None = None,
    ) -> m.RenewReply:
        """messages.RenewRequest describes the fields."""
        return self._ask("renew", m.RenewReply, {
            "id": id,
            "ttl_ms": ttl,
            "at_least_ms": at_least,
        })

    def release(
        self,
        id: str | None = None,
        *,
        key: str | None = None,
    ) -> m.ReleaseReply:
        """messages.ReleaseRequest describes the fields."""
        return self._ask("release", m.ReleaseReply, {
            "id": id,
            "key": key,
        })

    def claims(
        self,
        nodes: str | None = None,
        *,
        owners: str | None = None,
        labels: str | None = None,
    ) -> m.ClaimsReply:
        """messages.ClaimsRequest describes the fields."""
        return self._ask("claims", m.ClaimsReply, {
            "nodes": nodes,
            "owners": owners,
            "labels": labels,
        })

    def disable(
        self,
        target: str | None = None,
        *,
        reason: str | None = None,
    ) -> m.DisableReply:
        """messages.DisableRequest describes the fields."""
        return self._ask("disable", m.DisableReply, {
            "target": target,
            "reason": reason,
        })

    def enable(
        self,
        target: str | None = None,
    ) -> m.EnableReply:
        """messages.EnableRequest describes the fields."""
        return self._ask("enable", m.EnableReply, {
            "target": target,
        })

    def freq(
        self,
        spec: str | None = None,
        *,
        nodes: str | None = None,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
    ) -> m.FreqReply:
        """What a frequency spec means on each GPU. It changes nothing. messages.FreqRequest
        describes the fields."""
        return self._ask("freq", m.FreqReply, {
            "spec": spec,
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
        })

    def job(
        self,
        id: str | None = None,
        *,
        nodes: str | None = None,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
    ) -> m.JobOutput:
        """messages.JobRequest describes the fields."""
        return self._ask("job", m.JobOutput, {
            "id": id,
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
        })

    def jobs(
        self,
        nodes: str | None = None,
        *,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        page_size: int | None = None,
    ) -> m.JobsOutput:
        """messages.JobsRequest describes the fields."""
        return self._ask("jobs", m.JobsOutput, {
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "page_size": page_size,
        })

    def users(
        self,
        nodes: str | None = None,
        *,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        page_size: int | None = None,
    ) -> m.UsersOutput:
        """messages.UsersRequest describes the fields."""
        return self._ask("users", m.UsersOutput, {
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "page_size": page_size,
        })

    def idle(
        self,
        nodes: str | None = None,
        *,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        page_size: int | None = None,
        for_: Duration | None = None,
        gpu_ids: bool | None = None,
        allow_hidden: bool | None = None,
        partly: bool | None = None,
        below_percent: float | None = None,
    ) -> m.IdleOutput:
        """messages.IdleRequest describes the fields."""
        return self._ask("idle", m.IdleOutput, {
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "page_size": page_size,
            "for_ms": for_,
            "gpu_ids": gpu_ids,
            "allow_hidden": allow_hidden,
            "partly": partly,
            "below_percent": below_percent,
        })

    def map(
        self,
        nodes: str | None = None,
        *,
        by: str | None = None,
        search: str | None = None,
        users: bool | None = None,
        labels: str | None = None,
    ) -> m.MapReply:
        """The least that is needed to draw every GPU. messages.MapRequest describes the fields."""
        return self._ask("map", m.MapReply, {
            "nodes": nodes,
            "by": by,
            "search": search,
            "users": users,
            "labels": labels,
        })

    def queue(
        self,
        owners: str | None = None,
    ) -> m.QueueReply:
        """messages.QueueRequest describes the fields."""
        return self._ask("queue", m.QueueReply, {
            "owners": owners,
        })

    def report(
        self,
        since: str | None = None,
        *,
        until: str | None = None,
        by: str | Iterable[str] | None = None,
        nodes: str | None = None,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        accounts: str | None = None,
        sort: str | None = None,
        limit: int | None = None,
    ) -> m.ReportReply:
        """messages.ReportRequest describes the fields."""
        return self._ask("report", m.ReportReply, {
            "since": since,
            "until": until,
            "by": by,
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "accounts": accounts,
            "sort": sort,
            "limit": limit,
        })

    def history(
        self,
        since: str | None = None,
        *,
        until: str | None = None,
        nodes: str | None = None,
        type: str | None = None,
        states: m.State | Iterable[m.State] | None = None,
        min_free_memory: Size | None = None,
        max_busy_percent: float | None = None,
        reasons: m.Reason | Iterable[m.Reason] | None = None,
        partitions: str | None = None,
        users: str | None = None,
        jobs: str | None = None,
        held: bool | None = None,
        labels: str | None = None,
        points: int | None = None,
        mean: bool | None = None,
    ) -> m.HistoryReply:
        """messages.HistoryRequest describes the fields."""
        return self._ask("history", m.HistoryReply, {
            "since": since,
            "until": until,
            "filter.nodes": nodes,
            "filter.type": type,
            "filter.states": states,
            "filter.min_free_memory_bytes": min_free_memory,
            "filter.max_busy_percent": max_busy_percent,
            "filter.reasons": reasons,
            "filter.partitions": partitions,
            "filter.users": users,
            "filter.jobs": jobs,
            "filter.held": held,
            "filter.labels": labels,
            "points": points,
            "mean": mean,
        })

    def adapters(
        self,
    ) -> m.AdaptersReply:
        """messages.AdaptersRequest describes the fields."""
        return self._ask("adapters", m.AdaptersReply, {
        })

    def silence(
        self,
        code: str | None = None,
        *,
        nodes: str | None = None,
        match: str | None = None,
        reason: str | None = None,
        for_: Duration | None = None,
    ) -> m.SilenceReply:
        """One with the same code, nodes and `match` is replaced. messages.SilenceRequest describes
        the fields."""
        return self._ask("silence", m.SilenceReply, {
            "code": code,
            "nodes": nodes,
            "match": match,
            "reason": reason,
            "for_ms": for_,
        })

    def unsilence(
        self,
        id: str | None = None,
    ) -> m.UnsilenceReply:
        """messages.UnsilenceRequest describes the fields."""
        return self._ask("unsilence", m.UnsilenceReply, {
            "id": id,
        })

    def silences(
        self,
    ) -> m.SilencesReply:
        """messages.SilencesRequest describes the fields."""
        return self._ask("silences", m.SilencesReply, {
        })

    def faults(
        self,
        since: str | None = None,
        *,
        until: str | None = None,
        nodes: str | None = None,
        cards: str | None = None,
        jobs: str | None = None,
        codes: str | None = None,
        labels: str | None = None,
    ) -> m.FaultsReply:
        """`since` and `until` are as in ReportRequest. A fault is in the period if any of it is.
        messages.FaultsRequest describes the fields."""
        return self._ask("faults", m.FaultsReply, {
            "since": since,
            "until": until,
            "nodes": nodes,
            "cards": cards,
            "jobs": jobs,
            "codes": codes,
            "labels": labels,
        })

    def leader(
        self,
    ) -> m.LeaderReply:
        """messages.LeaderRequest describes the fields."""
        return self._ask("leader", m.LeaderReply, {
        })

    def labels(
        self,
        nodes: str | None = None,
        *,
        labels: str | None = None,
    ) -> m.LabelsReply:
        """messages.LabelsRequest describes the fields."""
        return self._ask("labels", m.LabelsReply, {
            "nodes": nodes,
            "labels": labels,
        })
