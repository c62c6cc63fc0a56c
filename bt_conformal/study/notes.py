"""What to know before trusting a comparison's figures."""

from collections.abc import Iterator

from bt_conformal.engine.gate import Gate
from bt_conformal.study.attribution import tilt
from bt_conformal.study.numbers import percent, plural
from bt_conformal.study.runs import Run

_FAR_FROM_HORIZON = 3  # Times.
_TILT_CHANGE = 0.15


def notes(gate: Gate, gated: Run, ungated: Run) -> Iterator[str]:
    yield from gated.price_notes
    if not gated.cost:
        yield "The gate allowed for no commission or slippage, which real trades pay."
    traded = ungated.judged["feed"].nunique()
    if 0 < traded < len(ungated.feeds):
        yield f"The strategy traded only {traded:,} of the {len(ungated.feeds):,} feeds."
    yield from _horizon(gate, gated)
    yield from _net_exposure(gated, ungated)
    for name, run in (("gated", gated), ("ungated", ungated)):
        if run.unfunded and run.taken.empty:
            yield f"No order was filled in the {name} run. Check the cash and the order sizes."
        elif run.unfunded:
            yield (
                f"The broker refused {plural(run.unfunded, 'order')} of the {name} run for lack of cash, so "
                "its account missed some trades. Trade a smaller size."
            )
        if (run.equity <= 0).any():
            yield f"The {name} account lost all its equity, and counts as empty from then on."


def _horizon(gate: Gate, gated: Run) -> Iterator[str]:
    if gated.model_trades or gate.outcome != "horizon" or gated.judged.empty:
        return
    held = max(round(gated.judged["bars"].median()), 1)
    if max(held / gate.horizon, gate.horizon / held) >= _FAR_FROM_HORIZON:
        yield (
            f"The gate forecasts {plural(gate.horizon, 'bar')} ahead, but a typical trade lasted "
            f"{plural(held, 'bar')}. Try horizon={held}, or outcome='trade' to learn from its exits."
        )


def _net_exposure(gated: Run, ungated: Run) -> Iterator[str]:
    ours, theirs = (tilt(run.taken, run.bars.index) for run in (gated, ungated))
    if abs(ours.net - theirs.net) >= _TILT_CHANGE:
        yield (
            f"The gate changed the net exposure, long less short, from {percent(theirs.net, True)} of "
            f"its positions to {percent(ours.net, True)}. Part of the difference is the market's direction."
        )
    elif ours.unhedged - theirs.unhedged >= _TILT_CHANGE:
        yield (
            f"The gate changed the net exposure: {percent(ours.unhedged)} of its positions had none "
            f"against them, up from {percent(theirs.unhedged)}. legs='together' keeps a hedge whole."
        )
