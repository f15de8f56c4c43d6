"""Unique names."""

from collections.abc import Iterable


class Names:
    """Hands out each name once; a repeat gets a number."""

    def __init__(self, taken: Iterable[str] = ()) -> None:
        self._uses = dict.fromkeys(taken, 1)

    def copy(self) -> "Names":
        names = Names()
        names._uses = dict(self._uses)
        return names

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._uses:
            self._uses[wanted] += 1
            name = f"{wanted}#{self._uses[wanted]}"
        self._uses[name] = 1
        return name
