import numpy as np
import pandas as pd
import pytest

from bt_conformal import DataError, DataWarning, read_prices, read_universe
from bt_conformal.prices import files
from bt_conformal.prices import universe as module

pytestmark = pytest.mark.filterwarnings("error")


def made(*symbols):
    """Each symbol is listed 15 days after the one before it."""
    rng, days = np.random.default_rng(0), pd.bdate_range("2024-01-01", periods=120, name="Date")
    frames = {}
    for place, symbol in enumerate(symbols):
        close = (50 + 20 * place + rng.normal(size=120).cumsum()).round(2)
        up, down = rng.integers(0, 100, (2, 120)) / 100
        bars = {"Open": close, "High": close + up, "Low": close - down, "Close": close, "Volume": 900.0}
        frames[symbol] = pd.DataFrame(bars, index=days)[15 * place :]
    return frames


def assert_same(found, frames, closes_only=False):
    assert list(found) == list(frames)
    for symbol, frame in frames.items():
        assert list(found[symbol].index) == list(frame.index)
        assert list(found[symbol]) == ["open", "high", "low", "close", "volume"]
        if closes_only:
            frame = frame.assign(Open=frame.Close, High=frame.Close, Low=frame.Close, Volume=0)
        assert found[symbol].to_numpy().tolist() == frame.to_numpy().tolist()


def test_a_folder_has_a_file_for_each_symbol(tmp_path):
    frames = made("600036.SH", "BRK.B", "KO")
    frames["600036.SH"].to_csv(tmp_path / "600036.SH.csv", sep=";")
    frames["BRK.B"].to_csv(tmp_path / "BRK.B.csv.gz")
    frames["KO"].to_parquet(tmp_path / "KO.parquet")
    for aside in ("README.txt", "._KO.csv", "chart.png"):
        (tmp_path / aside).write_text("no prices")
    assert_same(read_universe(tmp_path), frames)
    frames["KO"].to_csv(tmp_path / "KO.csv")
    with pytest.raises(DataError, match="also holds 'KO'"):
        read_universe(tmp_path)


@pytest.mark.parametrize("name", ["bars", "bars.parquet"])
@pytest.mark.parametrize("symbols", [("000001", "600519"), ("BTC/USD", "ETH/USD")])
def test_a_partitioned_parquet_table(tmp_path, monkeypatch, name, symbols):
    frames = made(*symbols)
    pd.concat(frames, names=["symbol"]).reset_index().to_parquet(tmp_path / name, partition_cols=["symbol"])
    assert_same(read_universe(tmp_path / name), frames)
    monkeypatch.setattr(files, "MAX_CELLS", 1_000)  # Each piece is smaller.
    monkeypatch.setattr(pd, "read_parquet", None)
    with pytest.raises(DataError, match="1,000 cells"):
        read_universe(tmp_path / name)


def test_the_pieces_of_a_parquet_table_are_not_symbols(tmp_path):
    (table := tmp_path / "KO.parquet").mkdir()
    (table / "_SUCCESS").touch()
    frames = made("KO")
    for start in (0, 60):
        frames["KO"][start : start + 60].to_parquet(table / f"part-{start:05}.snappy.parquet")
    assert_same(read_universe(table), frames)
    assert_same(read_universe(tmp_path), frames)


@pytest.mark.parametrize("by_date", [False, True])
@pytest.mark.parametrize("name", ["Symbol", "<TICKER>", "Name", "股票代码"])
@pytest.mark.parametrize("symbols", [("AAPL", "NA", "TRUE"), ("000001", "600519")])
def test_a_long_table(tmp_path, symbols, name, by_date):
    table = pd.concat(frames := made(*symbols), names=[name])
    (table.sort_index(level=1) if by_date else table).to_csv(tmp_path / "all.csv")
    assert_same(read_universe(tmp_path / "all.csv"), frames)


def test_a_long_table_with_no_header_or_an_unknown_name(tmp_path):
    table, path = pd.concat(frames := made("A", "B"), names=["Papier"]), tmp_path / "all.csv"
    table.to_csv(path, header=False)
    assert_same(read_universe(path), frames)
    table.to_csv(path)
    assert_same(read_universe(path, columns={"symbol": "Papier"}), frames)
    with pytest.raises(DataError, match="read_universe"):
        read_prices(path)


def test_spellings_of_a_symbol_are_one_unless_they_share_a_time(tmp_path):
    rows = ["15,ko,11", "16,KO,12", "17,KO ,13", "18,KO,14", "15,BCpC,5", "15,BCPC,6"]
    (path := tmp_path / "all.csv").write_text(
        "date,symbol,close" + "".join(f"\n2024-01-{row}" for row in rows)
    )
    closes = {symbol: frame["close"].tolist() for symbol, frame in read_universe(path).items()}
    assert closes == {"KO": [11, 12, 13, 14], "BCpC": [5], "BCPC": [6]}


def test_a_row_of_units_is_not_a_wide_tables_header(tmp_path):
    (path := tmp_path / "w.csv").write_text("Date,KO,PG\n-,USD,USD\n2024-01-15,1,2\n")
    assert list(read_universe(path)) == ["KO", "PG"]


def test_the_date_order_is_settled_over_all_symbols(tmp_path):
    (path := tmp_path / "all.csv").write_text("date,symbol,close\n13/01/2024,A,1\n01/02/2024,B,2\n")
    assert read_universe(path)["B"].index[0] == pd.Timestamp("2024-02-01")


@pytest.mark.parametrize("style", [{}, {"sep": ";", "decimal": ","}, {"index_label": ""}])
@pytest.mark.parametrize(
    "symbols", [("SPY", "BND"), ("C", "LOW", "DAY", "T", "V"), ("600519", "000001", "7203")]
)
def test_a_wide_table_of_closes(tmp_path, symbols, style):
    frames = made(*symbols)
    pd.DataFrame({symbol: frame.Close for symbol, frame in frames.items()}).to_csv(
        tmp_path / "w.csv", **style
    )
    assert_same(read_universe(tmp_path / "w.csv"), frames, closes_only=True)


@pytest.mark.parametrize("layout", ["by ticker", "by price", "{0}.{1}", "{1}_{0}"])
def test_whole_bars_side_by_side(tmp_path, layout):
    table = pd.concat(frames := made("0700.HK", "KO"), axis=1, names=["Ticker", "Price"], sort=True)
    if "{" in layout:
        table.columns = [layout.format(*names) for names in table.columns]
    (table.swaplevel(axis=1) if layout == "by price" else table).to_csv(tmp_path / "w.csv")
    assert_same(read_universe(tmp_path / "w.csv"), frames)


def test_one_instrument_is_a_universe_of_one_and_its_fields_are_not_symbols(tmp_path):
    frames, path = made("KO"), tmp_path / "KO.csv"
    frames["KO"].to_csv(path)
    assert_same(read_universe(path), frames)
    frames["KO"].set_axis(["Avaus", "Ylin", "Alin", "Päätös", "Vaihto"], axis=1).to_csv(path)
    with pytest.raises(DataError, match="No close column"):
        read_universe(path)


def test_notes_and_errors_name_the_symbol(tmp_path):
    (path := tmp_path / "w.csv").write_text("Date,A,B,GONE\n2024-01-15,1,2,\n2024-01-16,1,null,\n")
    with pytest.warns(DataWarning) as caught:
        found = read_universe(path)
    assert {symbol: len(frame) for symbol, frame in found.items()} == {"A": 2, "B": 1}
    assert "no close: ['GONE']" in str(caught[0].message)
    assert "B: Dropped 1 row (line 3)" in str(caught[1].message)
    path.write_text("Date,A,B\n2024-01-15,1,2\n2024-01-16,1,2.3.4\n")
    with pytest.raises(DataError, match=r"w\.csv: B: Line 3"):
        read_universe(path)


def test_an_empty_folder_and_too_many_symbols(tmp_path, monkeypatch):
    with pytest.raises(DataError, match="holds no CSV"):
        read_universe(tmp_path)
    pd.concat(made("A", "B", "C"), names=["Symbol"]).to_csv(tmp_path / "all.csv")
    monkeypatch.setattr(module, "MAX_SYMBOLS", 2)
    with pytest.raises(DataError, match="limit is 2"):
        read_universe(tmp_path)


def test_real_stocks_read_the_same_from_a_folder_and_from_a_long_table(shared_data, tmp_path):
    stocks = read_universe(shared_data / "dow")
    pd.concat(stocks, names=["symbol"]).to_parquet(tmp_path / "dow.parquet")
    found = read_universe(tmp_path / "dow.parquet")
    assert len(found) == 31
    assert all(found[symbol].equals(frame) for symbol, frame in stocks.items())
