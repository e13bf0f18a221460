"""Read-only mappings that fetch a value only when it is asked for, and say what they hold when a key is wrong."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Generic, TypeVar, overload

from neuropvs.brain import BrainMap
from neuropvs.errors import listing
from neuropvs.results.maps import MapKey

Key = TypeVar("Key")
Value = TypeVar("Value")
MOST_LISTED = 40


class Catalogue(Mapping[Key, Value], Generic[Key, Value]):
    """The things of one `kind`, such as "table", that a result has. An error for a wrong key ends with `remark`."""

    def __init__(self, kind: str, keys: Iterable[Key], fetch: Callable[[Key], Value], remark: str = "") -> None:
        self._kind = kind
        self._keys = list(keys)
        self._fetch = fetch
        self._remark = remark

    def _choices(self) -> str:
        return listing(map(repr, self._keys), MOST_LISTED) or "none"

    def __getitem__(self, key: Key) -> Value:
        if key not in self._keys:
            raise KeyError(
                f"There is no {self._kind} {key!r}. The choices are: {self._choices()}. {self._remark}".strip()
            )
        return self._fetch(key)

    def __contains__(self, key: object) -> bool:
        return key in self._keys

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    def __repr__(self) -> str:
        return f"<By {self._kind}: {self._choices()}>"


class Maps(Catalogue[MapKey, BrainMap]):
    """Maps by method and statistic. A statistic alone means that of `usual_method`."""

    def __init__(self, keys: Iterable[MapKey], fetch: Callable[[MapKey], BrainMap], usual_method: str) -> None:
        super().__init__("map", sorted(keys), fetch)
        self._usual_method = usual_method

    def __getitem__(self, key: MapKey | str) -> BrainMap:
        if isinstance(key, str):
            key = (self._usual_method, key)
        return super().__getitem__(key)

    def __contains__(self, key: object) -> bool:
        if isinstance(key, str):
            key = (self._usual_method, key)
        return super().__contains__(key)


class MapsByView(Catalogue[str, Maps]):
    """Each view's maps. A key may go on to one of them: ``["area", "pattern"]`` is ``["area"]["pattern"]``."""

    def __init__(self, views: Iterable[str], fetch: Callable[[str], Maps]) -> None:
        super().__init__("view", views, fetch, "With several views, name one first: maps[view][statistic].")

    @overload
    def __getitem__(self, key: str) -> Maps: ...

    @overload
    def __getitem__(self, key: tuple[str, ...]) -> BrainMap: ...

    def __getitem__(self, key: str | tuple[str, ...]) -> Maps | BrainMap:
        if isinstance(key, str):
            return super().__getitem__(key)
        if len(key) == 2:
            view, statistic = key
            return super().__getitem__(view)[statistic]
        view, method, statistic = key
        return super().__getitem__(view)[method, statistic]
