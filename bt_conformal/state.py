"""Named state, and the one serializer that turns it into JSON values and back.

Saved state may come from a file of unknown origin. Loading it imports nothing, builds only classes that
were marked with `record`, and sets only attributes that the object itself names.
"""

import dataclasses
from base64 import b64decode, b64encode
from collections import Counter, deque
from collections.abc import Callable
from datetime import date, datetime, timedelta
from typing import Any, ClassVar, TypeVar

import numpy as np

from bt_conformal.errors import ConformalError

_Class = TypeVar("_Class", bound=type)
_PLAIN = frozenset({type(None), bool, int, float, str})
_COLLECTIONS: dict[str, Callable[[Any], Any]] = {"tuple": tuple, "set": set, "frozenset": frozenset}
_RECORDS: dict[str, type] = {}


class StateError(ConformalError, ValueError):
    """State that cannot be saved, or that does not fit the object that it is loaded into."""


class Stateful:
    """An object whose state `save` can write, and `load` can put into a new one with the same settings.

    ``STATE`` names the attributes that change as it runs, besides those that its bases name. A class that
    names none has all of its attributes saved.
    """

    __slots__ = ()
    STATE: ClassVar[tuple[str, ...]]

    def before_save(self) -> None:
        """Bring the named attributes up to date."""

    def after_load(self) -> None:
        """Rebuild whatever is derived from the named attributes."""

    def new_part(self, name: str) -> "Stateful":
        """A blank for a part, under the attribute ``name``, that a new object does not have yet.

        Attributes are loaded in the order of ``STATE``, so those before ``name`` are in place.
        """
        raise StateError(f"A new {type(self).__name__} has no place in {name!r} for a part that was saved.")


def record(cls: _Class) -> _Class:
    """Mark a NamedTuple or a dataclass as a value that state may hold. It is saved by its fields' names."""
    _RECORDS[_record_name(cls)] = cls
    return cls


def save(owner: Stateful) -> dict[str, Any]:
    """The owner's state by name, as values that ``json`` can store."""
    owner.before_save()
    names = _declared(owner)
    return {name: _encode(getattr(owner, name)) for name in (vars(owner) if names is None else names)}


def load(owner: Stateful, saved: Any) -> None:
    """Continue from what `save` gave. After a `StateError` the owner is half loaded: discard it."""
    try:
        _load(owner, saved)
    except ConformalError:
        raise
    except (TypeError, ValueError, LookupError, AttributeError, OverflowError, RecursionError) as error:
        raise StateError(f"The saved state does not fit a {type(owner).__name__}: {error!r}.") from error


def _load(owner: Stateful, saved: dict[str, Any]) -> None:
    names = _declared(owner)
    if names is None:
        names = list(dict.fromkeys([*vars(owner), *(name for name in saved if not hasattr(owner, name))]))
    if set(saved) != set(names):
        raise StateError(
            f"The saved state holds {sorted(saved)}, but a {type(owner).__name__} needs {sorted(names)}. "
            "It was saved with other settings, or by another version."
        )
    for name in names:
        setattr(owner, name, _decode(saved[name], getattr(owner, name, None), owner, name))
    owner.after_load()


def _declared(owner: Stateful) -> list[str] | None:
    if not hasattr(owner, "STATE"):
        return None
    return [name for cls in reversed(type(owner).__mro__) for name in vars(cls).get("STATE", ())]


def _record_name(cls: type) -> str:
    return f"{cls.__module__}.{cls.__qualname__}"


def _encode_all(items: Any) -> list[Any]:
    return [item if type(item) in _PLAIN else _encode(item) for item in items]


def _encode(value: Any) -> Any:
    """Plain values and lists stand for themselves. Anything else is a dictionary that names its kind."""
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is list:
        return _encode_all(value)
    if kind in (tuple, set, frozenset):
        return {kind.__name__: _encode_all(value)}
    if kind is deque:
        return {"deque": _encode_all(value), "maxlen": value.maxlen}
    if _RECORDS.get(_record_name(kind)) is kind:
        names = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        values = _encode_all(getattr(value, name) for name in names)
        return {"record": _record_name(kind), "fields": dict(zip(names, values, strict=True))}
    if isinstance(value, Stateful):
        return {"part": save(value)}
    if isinstance(value, dict):
        return {"counter" if kind is Counter else "dict": [_encode_all(pair) for pair in value.items()]}
    if kind is np.ndarray and value.dtype.kind in "fiub":
        # As decimals, floats would take several times as long to write and to read.
        packed = b64encode(value.tobytes()).decode()
        return {"array": packed, "shape": list(value.shape), "dtype": value.dtype.str}
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    if isinstance(value, float):
        return float(value)
    if isinstance(value, datetime):
        return {"datetime": value.isoformat(), "fold": value.fold}
    if isinstance(value, date):
        return {"date": value.isoformat()}
    if kind is timedelta:
        return {"timedelta": [value.days, value.seconds, value.microseconds]}
    raise StateError(
        f"State cannot hold a {kind.__name__}. Use numbers, text, times, arrays and containers of them, "
        "or name only the attributes that change in STATE."
    )


def _decode(saved: Any, present: Any, owner: Stateful, name: str) -> Any:
    """``present`` is what the new object holds in the same place, so that its parts are loaded in place."""
    if type(saved) in _PLAIN:
        return saved

    def decode_all(items: list[Any]) -> list[Any]:
        held = list(present) if isinstance(present, list | tuple | deque) else []
        return [
            item if type(item) in _PLAIN else _decode(item, held[at] if at < len(held) else None, owner, name)
            for at, item in enumerate(items)
        ]

    match saved:
        case list():
            return decode_all(saved)
        case {"part": part}:
            blank = present if isinstance(present, Stateful) else owner.new_part(name)
            _load(blank, part)
            return blank
        case {"record": kind, "fields": fields}:
            return _RECORDS[kind](**{key: _decode(item, None, owner, name) for key, item in fields.items()})
        case {"deque": items, "maxlen": maxlen}:
            return deque(decode_all(items), maxlen)
        case {"dict": pairs} | {"counter": pairs}:
            held = present if isinstance(present, dict) else {}
            # An emptied copy keeps what the new object's mapping does for a missing key.
            mapping = Counter() if "counter" in saved else held.copy()
            mapping.clear()
            for saved_key, item in pairs:
                key = _decode(saved_key, None, owner, name)
                mapping[key] = _decode(item, held.get(key), owner, name)
            return mapping
        case {"array": packed, "shape": shape, "dtype": dtype} if np.dtype(dtype).kind in "fiub":
            return np.frombuffer(b64decode(packed), dtype).reshape(shape).copy()
        case {"datetime": text, "fold": fold}:
            return datetime.fromisoformat(text).replace(fold=fold)
        case {"date": text}:
            return date.fromisoformat(text)
        case {"timedelta": parts}:
            return timedelta(*parts)
    ((kind, items),) = saved.items()
    return _COLLECTIONS[kind](decode_all(items))
