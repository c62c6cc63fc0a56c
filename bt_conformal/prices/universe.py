"""Reading many symbols at once: a folder, a long table or a wide one."""

import os
import re
import unicodedata
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from bt_conformal.errors import DataError, DataWarning
from bt_conformal.prices.bar_frame import build_frame
from bt_conformal.prices.files import is_folder_of_files, is_price_file, symbol_of
from bt_conformal.prices.layout import Layout, ReadOptions, Rows, find_layout
from bt_conformal.prices.names import ROLES, find_columns, find_symbols
from bt_conformal.prices.numerals import Cells, parse_numbers
from bt_conformal.prices.reader import naming, warn_of_notes
from bt_conformal.prices.roles import BAR, assign_roles, assign_times, locate, unknown_column
from bt_conformal.prices.table import Table, has_digit

MAX_SYMBOLS = 20_000
_FIELD = r"open|high|low|(?:adj[a-z]*[ _.]?)?close|adjusted|volume"
_TAGGED = (
    re.compile(rf"(?P<symbol>.+?)[ _.:-](?P<field>{_FIELD})", re.IGNORECASE),
    re.compile(rf"(?P<field>{_FIELD})[ _.:-](?P<symbol>.+)", re.IGNORECASE),
)
_WIDEST_SINGLE = 12  # A table with more columns of prices is not one instrument's bars.

# A symbol, its part of the file, and how to read that.
Parts = Iterator[tuple[str, Table, Layout]]


def read_universe(
    path: str | os.PathLike[str],
    *,
    dayfirst: bool | None = None,
    decimal: str | None = None,
    columns: Mapping[str, str | int | None] | None = None,
    duplicates: str = "error",
    encoding: str | None = None,
) -> dict[str, pd.DataFrame]:
    """Read many instruments' bars, each as ``read_prices`` would give them.

    Parameters
    ----------
    path : str or path
        A folder with a file for each symbol; a long table, with a symbol column; or a wide table, with a
        close or whole bars for each symbol side by side. One instrument's file is a universe of one.
    dayfirst, decimal, columns, duplicates, encoding
        As for ``read_prices``. ``columns`` also takes ``symbol``, the long table's column of symbols.

    Returns
    -------
    dict
        A frame for each symbol, in the order of the table or of the files' names. Each has only the bars on
        which that symbol has a close.
    """
    options = ReadOptions(dayfirst, decimal, {} if columns is None else columns, duplicates, encoding)
    options.check(path, (*ROLES, "symbol"))
    source = Path(path).expanduser()
    universe: dict[str, pd.DataFrame] = {}
    is_folder = is_folder_of_files(source)
    for file in price_files(source):
        with naming(file):
            frames = _read_file(file, options)
        if is_folder and len(frames) == 1:
            frames = {symbol_of(file): frames.popitem()[1]}
        if twice := frames.keys() & universe.keys():
            raise DataError(f"{file}: another file also holds {min(twice)!r}. Join the two, or remove one.")
        universe |= frames
        _check_count(len(universe))
        for symbol, frame in frames.items():
            warn_of_notes(frame, f"{file}: {symbol}" if len(frames) > 1 else file)
    return universe


def price_files(folder: Path) -> list[Path]:
    """Return the tables that lie directly in a folder, by name; or the one table that this path is."""
    if not is_folder_of_files(folder):
        return [folder]
    files = sorted(filter(is_price_file, folder.iterdir()))
    if not files:
        raise DataError(
            f"{folder}: The folder holds no CSV, text or Parquet file. Name the folder that they lie in."
        )
    _check_count(len(files))
    return files


def _check_count(symbols: int) -> None:
    if symbols > MAX_SYMBOLS:
        raise DataError(f"There are {symbols:,} symbols, and the limit is {MAX_SYMBOLS:,}. Keep fewer.")


def _read_file(path: Path, options: ReadOptions) -> dict[str, pd.DataFrame]:
    table = options.read_table(path)
    given = {role: name for role, name in options.columns.items() if role != "symbol"}
    times = assign_times(table, given)
    symbols = _symbol_column(table, options.columns, times)
    options = replace(options, columns=given)
    if symbols is not None:
        parts = _long_parts(table, symbols, options)
    elif "close" not in given and (groups := _wide_columns(table, set(times.values()))):
        parts = _wide_parts(table, times, groups, options)
    else:
        parts = iter([(symbol_of(path), table, find_layout(table, assign_roles(table, given), options))])

    frames, empty = {}, []
    for symbol, part, layout in parts:
        if not any(map(has_digit, part.columns[layout.places["close"]])):
            empty.append(symbol)
            continue
        try:
            frames[symbol] = build_frame(part, layout, options)
        except DataError as error:
            raise DataError(f"{symbol}: {error}") if part is not table else error from None
    if not frames:
        raise unknown_column(table, "close", "No row has both a date and a close")
    if empty:
        warnings.warn(f"{path}: Left out {len(empty):,} with no close: {empty[:20]}.", DataWarning, 3)
    return frames


def _symbol_column(table: Table, given: Mapping[str, str | int | None], times: dict[str, int]) -> int | None:
    if "symbol" in given:
        return None if given["symbol"] is None else locate(table, "symbol", given["symbol"])
    if not any(table.header):
        # With no names to go by, symbols come before the date.
        first = table.columns[0][0]
        return 0 if times["datetime"] > 0 and any(map(str.isalpha, first)) else None
    if "close" not in given and not find_columns(table.header, "close"):
        return None
    sure, possible = find_symbols(table.header)
    # A company's name can change within its own history, so it tells symbols apart only if times repeat.
    if possible and pd.MultiIndex.from_arrays([table.columns[place] for place in times.values()]).is_unique:
        possible = []
    return next((place for place in sure + possible if any(table.columns[place])), None)


def _long_parts(table: Table, place: int, options: ReadOptions) -> Parts:
    # Without its name, a column of numeric codes is not taken for a feature.
    unnamed = replace(table, header=["" if at == place else name for at, name in enumerate(table.header)])
    layout = find_layout(unnamed, assign_roles(unnamed, options.columns), options)
    for symbol, rows in _rows_by_symbol(table.columns[place], layout.times).items():
        dated = rows[layout.times[rows].notna()]
        if not symbol and len(dated):
            raise DataError(f"Line {table.lines[dated[0]]} has no symbol. Fill it in, or remove the line.")
        # A title, a total or a repeated header has no date, and is no symbol.
        if len(dated) or any(map(has_digit, layout.stamps[rows])):
            yield symbol, unnamed.take(rows), layout.take(rows)


def _rows_by_symbol(cells: Cells, times: pd.DatetimeIndex) -> dict[str, Rows]:
    """Spellings such as ko and KO are one symbol, under the commoner, unless both have a bar at one time."""
    codes, spellings = pd.factorize(cells)
    _check_count(len(spellings))
    groups = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    found: dict[str, Rows] = {}
    usual: dict[str, str] = {}
    for spelling, rows in sorted(zip(spellings, groups, strict=True), key=lambda pair: -len(pair[1])):
        symbol = " ".join(spelling.split())
        twin = usual.setdefault(unicodedata.normalize("NFKC", symbol).casefold().strip(". \0"), symbol)
        if twin in found and not times[rows].isin(times[found[twin]]).any():
            symbol = twin
        found[symbol] = np.union1d(found[symbol], rows) if symbol in found else rows
    return dict(sorted(found.items(), key=lambda pair: pair[1][0]))


def _wide_columns(table: Table, times: set[int]) -> dict[str, dict[str, int]]:
    """Return the place of each field of each symbol; nothing if the table holds one instrument."""
    places = [
        place
        for place, name in enumerate(table.header)
        if name and place not in times and not name.startswith("Unnamed: ")
    ]
    groups: dict[str, dict[str, int]] = {}
    for place in places:
        name = table.header[place]
        if table.subheader:
            groups.setdefault(table.subheader[place], {})[name] = place
        elif tagged := next(filter(None, (pattern.fullmatch(name) for pattern in _TAGGED)), None):
            groups.setdefault(tagged["symbol"], {})[tagged["field"]] = place
    priced = {symbol: fields for symbol, fields in groups.items() if find_columns(list(fields), "close")}
    plain_close = [table.header[place] for place in find_columns(table.header, "close")]
    if len(priced) > 1 and (table.subheader or not plain_close):
        return priced
    # C is a ticker as well as a close, so it takes a narrow table to mean the latter.
    if len(places) < 2 or any(len(name) > 1 or len(places) <= _WIDEST_SINGLE for name in plain_close):
        return {}
    if len(places) <= _WIDEST_SINGLE and _is_one_instrument(table, places):
        return {}
    names = [table.header[place] for place in places]
    if len(set(names)) < len(names):
        raise DataError(f"Two columns are named {max(names, key=names.count)!r}. Remove or rename one.")
    return {name: {"close": place} for name, place in zip(names, places, strict=True)}


def _is_one_instrument(table: Table, places: list[int]) -> bool:
    """Tell one instrument's bars under unknown names from several instruments' closes."""
    names = [table.header[place].lower() for place in places]
    if {"ask", "offer", "volume"} & set(names) or sum(bool(find_columns(names, role)) for role in BAR) > 1:
        return True
    for decimal in ".,":
        samples = [parse_numbers(table.columns[place][:200], decimal) for place in places]
        for high, middle, low in permutations(samples, 3):
            ranged = (high > low) & (high - low < 0.2 * np.abs(middle))
            within = (middle - low)[ranged] / (high - low)[ranged]
            if ranged.mean() > 0.5 and within.min() >= 0 and within.max() <= 1 and within.std() > 0.15:
                return True
    return False


def _wide_parts(
    table: Table, times: dict[str, int], groups: dict[str, dict[str, int]], options: ReadOptions
) -> Parts:
    closes = [list(fields.values())[find_columns(list(fields), "close")[0]] for fields in groups.values()]
    whole = find_layout(table, times, options, prices=closes)
    own_times = {role: place for place, role in enumerate(times)}
    for (symbol, fields), close in zip(groups.items(), closes, strict=True):
        columns = [table.columns[place] for place in (*times.values(), *fields.values())]
        part = Table([*times, *fields], columns, table.lines, table.separator)
        layout = whole._replace(places=assign_roles(part, {"time": None} | own_times))
        # A blank is a day on which only the others traded.
        rows = np.flatnonzero(table.columns[close] != "")
        if np.isfinite(parse_numbers(table.columns[close], whole.decimal)).any():
            yield symbol, part.take(rows), layout.take(rows)
        else:
            yield symbol, part.take(rows[:0]), layout
