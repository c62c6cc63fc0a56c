"""The flags for price files, and the reading of those that a command is given."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from cyclopts import Parameter

import bt_conformal as btc
from bt_conformal.cli.values import Repeated, literal, pairs
from bt_conformal.errors import SettingError

if TYPE_CHECKING:
    import pandas as pd


@Parameter(name="*", group="Price files")
@dataclass(frozen=True, kw_only=True)
class PriceOptions:
    """What settles an ambiguous price file.

    Parameters
    ----------
    dayfirst
        Whether 01/02/2024 is 1 February.
    decimal
        The decimal mark.
    column
        Which column plays a role, as in close=Last, close=4 or symbol=Code. Repeat it for more.
    duplicates
        Which row to keep of those that share a time and differ.
    encoding
        The text encoding, such as gbk.
    """

    dayfirst: bool | None = None
    decimal: Literal[".", ","] | None = None
    column: Repeated = ()
    duplicates: Literal["error", "first", "last"] = "error"
    encoding: str | None = None

    def read(self, name: str, path: Path) -> dict[str, pd.DataFrame]:
        """Each symbol's bars in one file, or a lone instrument's under the name that the file was given."""
        columns = {
            role: literal(text) if text.isdigit() or text.lower() == "none" else text
            for role, text in pairs("--column", self.column).items()
        }
        found = btc.read_universe(
            path,
            dayfirst=self.dayfirst,
            decimal=self.decimal,
            columns=columns,
            duplicates=self.duplicates,
            encoding=self.encoding,
        )
        return found if len(found) > 1 else {name: found.popitem()[1]}

    def read_all(self, files: Mapping[str, Path]) -> dict[str, pd.DataFrame]:
        """Each symbol's bars in all of these files."""
        frames: dict[str, pd.DataFrame] = {}
        for name, path in files.items():
            add_symbols(frames, self.read(name, path), path)
        return frames


def add_symbols(known: dict[str, Any], found: Mapping[str, Any], path: Path) -> None:
    if twice := known.keys() & found.keys():
        raise SettingError(f"{path} and another file both hold {min(twice)!r}. Leave one out.")
    known.update(found)


def name_files(paths: Sequence[Path]) -> dict[str, Path]:
    """These files and those in these folders, each under its symbol, or its path where symbols clash."""
    from bt_conformal.prices.files import symbol_of
    from bt_conformal.prices.universe import price_files

    if not paths:
        raise SettingError("Give at least one price file or folder.")
    given = [path.expanduser() for path in paths]
    files = dict.fromkeys(file for path in given for file in price_files(path))
    counts = Counter(map(symbol_of, files))
    return {symbol_of(file) if counts[symbol_of(file)] == 1 else str(file): file for file in files}
