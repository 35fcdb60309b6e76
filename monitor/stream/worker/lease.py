"""A worker may send only while its group has recently confirmed that it holds its partitions."""

import asyncio
import time

# The share of the session timeout for which a confirmation holds.
TRUSTED_SHARE = 0.8


class Lease:
    """A worker that was frozen or cut off doesn't know that it has been replaced. Its lease has run out, though."""

    def __init__(self, session_seconds: float) -> None:
        self._term = TRUSTED_SHARE * session_seconds
        self._expiry = 0.0
        self._renewed = asyncio.Event()
        self.settled = asyncio.Event()
        """Set between rebalances."""

    @property
    def valid(self) -> bool:
        return time.monotonic() < self._expiry

    def renew(self, asked_at: float) -> None:
        """Note that the group has confirmed our membership, in answer to a request of that time."""
        self._expiry = max(self._expiry, asked_at + self._term)
        self._renewed.set()

    async def confirm(self) -> None:
        while not self.valid:
            self._renewed.clear()
            await self._renewed.wait()
