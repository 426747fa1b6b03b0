"""The latest prefixes, in bounded memory."""

from collections import OrderedDict

from csteer.models.prefix import Prefix

LEAST_BYTES = 256 << 20


def recent_bytes(weight_bytes: int) -> int:
    """A larger model has larger prefixes, and runs on a larger machine."""
    return max(LEAST_BYTES, weight_bytes // 2)


class RecentPrefixes:
    def __init__(self, most_bytes: int) -> None:
        self._most_bytes, self._bytes = most_bytes, 0
        self._recent: OrderedDict[str, Prefix] = OrderedDict()

    def get(self, key: str) -> Prefix | None:
        return self._recent.get(key)

    def add(self, key: str, prefix: Prefix) -> None:
        """As the latest, also where the key is there already."""
        if key in self._recent:
            self._bytes -= self._recent.pop(key).nbytes
        self._recent[key] = prefix
        self._bytes += prefix.nbytes
        self._trim()

    def halve(self) -> bool:
        """Whether that freed anything."""
        held, self._most_bytes = self._bytes, self._bytes // 2 or self._most_bytes
        self._trim()
        return self._bytes < held

    def _trim(self) -> None:
        while self._bytes > self._most_bytes:
            self._bytes -= self._recent.popitem(last=False)[1].nbytes
