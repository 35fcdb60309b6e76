"""Liveness and readiness, as lists of what is wrong."""

import time

from monitor.stream.worker.member import Member

# Without progress for this long a network is not ready, and without a fetch for this long a worker is not alive.
STALL_SECONDS, HUNG_SECONDS = 120, 300


def why_not_alive(member: Member) -> list[str]:
    idle = time.monotonic() - member.fetched_at
    return [f"nothing has been fetched for {idle:.0f} s"] if idle > HUNG_SECONDS else []


def why_not_ready(member: Member) -> list[str]:
    if not member.lease.settled.is_set():
        return ["stopping" if member.stopping else "joining the consumer group"]
    problems = why_not_alive(member) + ["the broker does not answer"] * (not member.lease.valid)
    for task in member.tasks():
        if not task.running:
            problems.append(f"{task.site.name} is starting or has failed")
        elif (idle := time.monotonic() - task.active_at) > STALL_SECONDS:
            problems.append(f"{task.site.name} has made no progress for {idle:.0f} s")
    return problems
