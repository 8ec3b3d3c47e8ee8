#!/usr/bin/env python3
"""Prints a line when an error appears or ends, a claim expires or the aggregator falls silent."""

import asyncio

import gpuroll


async def main(watch: gpuroll.Watch) -> None:
    told: dict[str, dict[str, str]] = {}
    async for update in watch:
        if update.kind == "lost":
            print("BLIND", update.cause, flush=True)
        for event in update.events:
            if event.cause == "expired":
                print("EXPIRED", event.time, event.claim, event.user, event.gpu, flush=True)
        # A snapshot has no events, so compare findings, and miss nothing across a restart.
        for node in [update.node] if update.node else sorted({"cluster:", *watch.nodes, *told}):
            findings = (watch.findings if node == "cluster:" else
                        watch.nodes[node].findings if node in watch.nodes else [])
            errors = {each.code: each.message for each in findings if each.severity == "error"}
            for code in sorted(errors.keys() ^ told.get(node, {}).keys()):
                print("ALERT" if code in errors else "OK", node, errors.get(code, code), flush=True)
            told[node] = errors


with gpuroll.Client() as client:
    asyncio.run(main(client.watch()))
