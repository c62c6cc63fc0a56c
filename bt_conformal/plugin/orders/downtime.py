"""Which of the orders that a run left at the broker filled while it was down."""

from math import copysign

from bt_conformal.plugin.internals.stores import Progress
from bt_conformal.plugin.orders.records import Record, booked


def explanations(out: list[Record], change: float, slack: float) -> list[list[Record]]:
    """The likeliest sets of fills that add up to a change of position. They differ in one resting order."""
    at_market = [order for order in out if order["at_market"]]
    # A market order that the broker had taken has most likely filled.
    taken = sum(order["handle"] is not None for order in at_market)
    for count in sorted(range(len(at_market) + 1), key=lambda count: abs(count - taken)):
        first = at_market[:count]
        unfilled = {order["ref"] for order in out if order not in first}
        resting = [order for order in out if not order["at_market"] and order["parent"] not in unfilled]
        for ways in [first], [[*first, order] for order in resting]:
            if fit := [way for way in ways if abs(sum(order["real"] for order in way) - change) <= slack]:
                return fit
    return []


def explanations_given(
    out: list[Record], change: float, slack: float, found: dict[int, Progress]
) -> list[list[Record]]:
    """The same, where the exchange has said how far some of the orders got. ``found`` is by their refs.

    A part of an order is in no set: the store reports it when that order ends.
    """
    known = [order for order in out if order["ref"] in found]
    change -= sum(copysign(found[each["ref"]].units - booked(each).units, each["real"]) for each in known)
    complete = [order for order in known if found[order["ref"]].complete]
    return [
        complete + way for way in explanations([each for each in out if each not in known], change, slack)
    ]


def likeliest(ways: list[list[Record]], price: float) -> list[Record]:
    """Of orders that explain the same fill, the nearest to the price most likely made it."""
    if len(ways) == 1:
        return ways[0]
    return min(ways, key=lambda way: abs(way[-1]["created"]["price"] - price))
