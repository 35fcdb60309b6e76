"""Liveness and readiness, as lists of what is wrong."""

import time
from datetime import UTC, datetime

from monitor.stream.wire.status import NetworkState
from monitor.stream.worker.member import Member

# Without a fetch for this long, a worker is not alive.
HUNG_SECONDS = 300


def why_not_alive(member: Member) -> list[str]:
    idle = time.monotonic() - member.fetched_at
    return [f"nothing has been fetched for {idle:.0f} s"] if idle > HUNG_SECONDS else []


def why_not_ready(member: Member) -> list[str]:
    """A network that nothing is sent to is ready. Its status and an alert tell of that."""
    if not member.lease.settled.is_set():
        return ["stopping" if member.stopping else "joining the consumer group"]
    problems = why_not_alive(member) + ["the broker does not answer"] * (not member.lease.valid)
    for vitals in member.vitals():
        state, reason = vitals.state(datetime.now(UTC))
        if not vitals.up or state in (NetworkState.FAILED, NetworkState.BLIND):
            problems.append(f"{vitals.site.name}: {reason}")
    return problems + [relay.problem for relay in member.relays if relay.problem]
