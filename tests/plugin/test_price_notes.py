import backtrader as bt
import pytest

import bt_conformal as btc
from tests.support import SMALL, BuyAndClose, build, prices, run, signal_gate

pytestmark = pytest.mark.filterwarnings("error::bt_conformal.DataWarning")


class HoldsAll(bt.Strategy):
    def next(self):
        for data in self.datas:
            if len(data) == 200:
                self.buy(data)


def named(**frames):
    return [btc.PriceFeed(dataname=frame, name=name) for name, frame in frames.items()]


def compared(*feeds, slip_out=None):
    def new():
        cerebro = build(*(feed() if callable(feed) else feed for feed in feeds))
        cerebro.addstrategy(BuyAndClose)
        if slip_out is not None:
            cerebro.broker.set_slippage_perc(0.005, slip_out=slip_out)
        return cerebro

    return btc.compare(new, btc.Gate(**SMALL))


@pytest.mark.parametrize("preload", [True, False])
def test_a_position_left_open_on_a_delisted_feed_is_reported(preload):
    frames = {"on": prices(), "holiday": prices(398, seed=1), "gone": prices(300, seed=2)}
    with pytest.warns(btc.DataWarning, match="position still open: gone on 2021-02-23. It") as caught:
        run(signal_gate(mode="observe"), *named(**frames), strategy=HoldsAll, preload=preload)
    assert len([each for each in caught if each.category is btc.DataWarning]) == 1
    run(signal_gate(), *named(**frames), strategy=HoldsAll, preload=preload)  # It is held on paper only.


@pytest.mark.parametrize("padding", [None, "ffill"])
def test_a_delisted_feed_that_is_padded_is_reported(padding):
    frames = {"on": prices(312), "gone": prices(300, seed=2).reindex(prices(312).index, method=padding)}
    with pytest.warns(btc.DataWarning, match="position still open: gone on 2021-02-23. It"):
        run(signal_gate(mode="observe"), *named(**frames), strategy=HoldsAll)


def test_fillers_that_end_every_feed_are_no_delisting():
    frame = prices(300).reindex(prices(312).index, method="ffill")
    assert run(signal_gate(mode="observe"), frame, strategy=HoldsAll).position


@pytest.mark.parametrize("columns", [["close"], ["open", "high", "low", "close", "volume"]])
def test_a_split_on_closes_alone_is_said_to_be_uncertain(columns):
    frame = prices()[columns]
    frame.iloc[250:, :4] /= 2
    with pytest.warns(btc.DataWarning, match="unadjusted split") as caught:
        run(btc.Gate(**SMALL), frame, strategy=BuyAndClose)
    assert any("a real crash" in str(each.message) for each in caught) == (columns == ["close"])


def test_slippage_is_paid_on_closes():
    closes = prices()[["close"]]
    with pytest.warns(btc.DataWarning, match="allowed for in full"):
        paid = compared(closes, slip_out=False)
    free, by_backtrader = compared(closes), compared(closes, slip_out=True)
    assert paid.gated.decisions.equals(by_backtrader.gated.decisions)
    assert paid.table.equals(by_backtrader.table)
    no_costs = [any("no commission or slippage" in note for note in each.notes) for each in (free, paid)]
    assert no_costs == [True, False]
    outcomes = [each.table.loc["mean_outcome", "ungated"] for each in (free, paid)]
    assert outcomes[0] - outcomes[1] == pytest.approx(0.01, rel=0.02)


def test_slippage_still_stops_at_a_limit_and_at_a_real_range():
    class Buys(bt.Strategy):
        def next(self):
            if len(self) == 5:
                self.buy(self.data0)
                self.buy(self.data1, exectype=bt.Order.Limit, price=101)
                self.buy(self.data2)

    closes = prices(10)[["close"]].assign(close=100.0)
    ranged = closes.assign(open=100.0, high=[102.0] + [100.0] * 9, low=100.0)
    cerebro = build(*named(market=closes, limit=closes, ranged=ranged))
    cerebro.addstrategy(Buys)
    cerebro.broker.set_slippage_perc(0.05)
    btc.attach(cerebro, btc.Gate(mode="observe"))
    with pytest.warns(UserWarning):
        cerebro.run()
    assert [cerebro.broker.getposition(data).price for data in cerebro.datas] == [105, 100, 100]
    assert not cerebro.broker.p.slip_out


def test_intraday_bars_with_one_stamp_a_day_are_named(tmp_path):
    prices(freq="h").to_csv(path := tmp_path / "hours.csv")

    def feed(**timeframe):
        return lambda: bt.feeds.GenericCSVData(dataname=str(path), openinterest=-1, **timeframe)

    with pytest.warns(btc.DataWarning):
        notes = compared(feed()).notes
    assert any("share one stamp a day" in note and "timeframe=" in note for note in notes)
    compared(feed(timeframe=bt.TimeFrame.Minutes, compression=60))


def test_splits_and_fillers_reach_the_notes_and_the_page():
    frame = prices(300).asfreq("D", method="ffill")
    frame.loc["2020-09-01":, ["open", "high", "low", "close"]] /= 3
    with pytest.warns(btc.DataWarning):
        page = compared(lambda: named(X=frame)[0]).to_html()
    assert "unadjusted split: X on 2020-09-01" in page
    assert "as fillers do: X (29%)" in page
