"""From a file on disk, plain, compressed or Parquet, to delimited text."""

import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path
from urllib.parse import unquote

import chardet
import pandas as pd
from pandas.io.common import get_handle

from bt_conformal.errors import DataError

MAX_BYTES = 1_000_000_000
MAX_CELLS = 200_000_000
MAX_COLUMNS = 2_000
# A table of numbers has too few letters to tell more of them apart.
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_ENCODINGS = (*_UNICODE, "cp1252", "gb18030", "cp932")
_PARQUET = (".parquet", ".pq")
_SUFFIXES = (".csv", ".tsv", ".txt", *_PARQUET, ".gz", ".bz2", ".xz", ".zip", ".zst", ".tar")
_UNPACKING_ERRORS = (EOFError, ImportError, RuntimeError, ValueError)
_ARCHIVE_ERRORS = (lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile, zlib.error)


def is_price_file(path: Path) -> bool:
    """Tell whether a folder's entry is named as a table is, and is no hidden file, lock file or README."""
    aside = path.name.lower().startswith((".", "~$", "readme", "license"))
    return path.suffix.lower() in _SUFFIXES and not aside and not is_folder_of_files(path)


def is_folder_of_files(path: Path) -> bool:
    """Tell a folder of separate tables from a file, and from one Parquet table that is stored in pieces."""
    if not path.is_dir():
        return False
    return path.suffix.lower() not in _PARQUET and next(path.glob("*=*/**/*.parquet"), None) is None


def symbol_of(path: Path) -> str:
    """Return a file's name without the endings that say how it is stored.

    Examples
    --------
    >>> symbol_of(Path("prices/BRK.B.csv.gz"))
    'BRK.B'
    """
    while Path(path.stem).suffix.lower() in _SUFFIXES:
        path = Path(path.stem)
    return path.stem


def check_size(columns: int, rows: int) -> None:
    if columns > MAX_COLUMNS or columns * rows > MAX_CELLS:
        raise DataError(
            f"The limit is {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells. Keep fewer of either."
        )


def read_text(path: Path, encoding: str | None) -> str:
    """Return a file's table as text, with Unix line ends."""
    try:
        _check_bytes(path.stat().st_size)
        if is_folder_of_files(path):
            raise DataError("This is a folder. Name one file in it, or read them all with read_universe.")
        is_parquet = path.is_dir() or path.suffix.lower() in _PARQUET
        text = _parquet_text(path) if is_parquet else _decode(_unpack(path), encoding)
    except DataError:
        raise
    except OSError as error:
        remedy = "Check the path" if error.strerror else "Check that it is whole, and is what its name says"
        raise DataError(f"The file cannot be opened: {error.strerror or error}. {remedy}.") from error
    except _UNPACKING_ERRORS + _ARCHIVE_ERRORS as error:
        raise DataError(f"The file cannot be unpacked: {error}. Save the table again as CSV.") from error
    return text.lstrip("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def _check_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise DataError(
            f"The file is over the limit of {MAX_BYTES:,} bytes, unpacked. Split it, or use longer bars."
        )


def _unpack(path: Path) -> bytes:
    if path.suffix.lower() == ".zip":
        return _unzip(path)
    with get_handle(path.absolute(), "rb", compression="infer", is_text=False) as opened:
        raw = opened.handle.read(MAX_BYTES + 1)
    _check_bytes(len(raw))
    return raw


def _unzip(path: Path) -> bytes:
    """pandas would unpack a member of any size, and trips over the hidden files that macOS adds."""
    with zipfile.ZipFile(path) as archive:
        members = [each for each in archive.infolist() if not each.is_dir()]
        members = [each for each in members if not Path(each.filename).name.startswith(".")]
        if len(members) != 1:
            raise DataError(
                f"The archive holds {len(members):,} files, not one. Unpack it, and read the folder with "
                "read_universe."
            )
        _check_bytes(members[0].file_size)
        return archive.read(members[0])


def _decode(raw: bytes, encoding: str | None) -> str:
    encoding = encoding or chardet.detect(raw, max_bytes=MAX_BYTES, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise DataError(
            "The file is not plain text. Save a workbook as UTF-8 CSV, give an archive its ending, such as "
            ".gz, or give the encoding, as in encoding='gbk'."
        )
    try:
        return raw.decode(encoding)
    except UnicodeError as error:
        raise DataError(f"The file is not {encoding} text ({error}). Give its real encoding.") from error
    except LookupError as error:
        raise DataError(f"There is no encoding {encoding!r}. Give one such as 'cp1252' or 'gbk'.") from error


def _parquet_text(path: Path) -> str:
    """As CSV, so that one set of rules finds the columns, and a table reads the same however it is stored."""
    try:
        from pyarrow.parquet import read_metadata
    except ImportError as error:
        raise DataError("Parquet needs pyarrow. Install it: pip install pyarrow.") from error
    path = path.absolute()
    pieces = sorted(path.rglob("[!._]*.parquet")) if path.is_dir() else [path]
    stored = [read_metadata(piece) for piece in pieces]
    check_size(max((each.num_columns for each in stored), default=0), sum(each.num_rows for each in stored))
    groups = (each.row_group(group) for each in stored for group in range(each.num_row_groups))
    _check_bytes(sum(group.total_byte_size for group in groups))
    frames = [_read_piece(piece, path) for piece in pieces]
    return pd.concat(frames).to_csv(index=not isinstance(frames[0].index, pd.RangeIndex))


def _read_piece(piece: Path, table: Path) -> pd.DataFrame:
    """A folder named symbol=000001 stands for a column, which pandas alone would read as the number 1."""
    keys = (part.partition("=") for part in piece.relative_to(table).parent.parts)
    return pd.read_parquet(piece).assign(**{name: unquote(value) for name, _, value in keys if value})
