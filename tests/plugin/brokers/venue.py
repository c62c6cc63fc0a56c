"""A made-up exchange, and a live feed of its bars. Each store's adapter talks to it."""

from dataclasses import dataclass

import backtrader as bt

SYMBOL = "BTC/USDT"


@dataclass
class Ticket:
    id: int
    bar: int
    kind: str
    size: float
    price: float | None
    status: str = "open"
    fills: tuple = ()
    parent: int = 0  # It rests only once that one has filled.

    @property
    def left(self):
        return self.size - sum(size for size, _ in self.fills)


class Venue:
    """Market orders fill at once, at the last close. Others fill later, `depth` units a bar at most."""

    def __init__(self, frame, now, wallet=0.0):
        self.frame, self.now, self.wallet = frame, now, wallet
        self.tickets, self.depth, self.refuses = [], float("inf"), lambda ticket: False
        self.listener = self.moment = lambda *news: None
        self.bars = list(frame.itertuples())
        self.slow_cancels = None  # With a list, a cancel takes effect only after the next bar has traded.

    @property
    def sent(self):
        return [(ticket.kind, ticket.size) for ticket in self.tickets]

    @property
    def resting(self):
        return [(ticket.kind, ticket.left) for ticket in self.tickets if ticket.status == "open"]

    def fork(self, keeps_habits=False):
        """The exchange as a restarted run finds it. Its habits are its depth and its slow cancels."""
        other = Venue(self.frame, self.now, self.wallet)
        other.tickets = [Ticket(**vars(ticket)) for ticket in self.tickets]
        if keeps_habits:
            other.depth, slow = self.depth, self.slow_cancels
            other.slow_cancels = None if slow is None else [other.tickets[each.id - 1] for each in slow]
        return other

    def place(self, kind, size, price, parent=0):
        self.moment()
        self.tickets.append(
            ticket := Ticket(len(self.tickets) + 1, self.now, kind, size, price, parent=parent)
        )
        if self.refuses(ticket):
            ticket.status = "rejected"
        elif kind == "market":
            self._fill(ticket, size, self.bars[self.now - 1].close)
        self.moment()
        return ticket

    def cancel(self, number):
        ticket = self.tickets[int(number) - 1]
        if self.slow_cancels is None:
            self.end(ticket)
        else:
            self.slow_cancels.append(ticket)
        return ticket

    def end(self, ticket):
        if ticket.status == "open":
            ticket.status = "canceled"
            self.listener(ticket, None)

    def advance(self):
        bar = self.bars[self.now]
        self.now += 1
        for ticket in self.tickets:
            if ticket.status == "open" and not (ticket.parent and self.tickets[ticket.parent - 1].left):
                below = (ticket.kind == "limit") == (ticket.size > 0)
                if bar.low <= ticket.price if below else bar.high >= ticket.price:
                    size = max(-self.depth, min(self.depth, ticket.left))
                    self._fill(ticket, size, ticket.price)
                    self.listener(ticket, ticket.fills[-1])
        while self.slow_cancels:
            self.end(self.slow_cancels.pop())

    def _fill(self, ticket, size, price):
        ticket.fills += ((size, float(price)),)
        self.wallet = round(self.wallet + size, 8)
        if not ticket.left:
            ticket.status = "closed"


class VenueFeed(bt.feed.DataBase):
    """The last `history` bars as backfill, then live ones with an idle turn between them."""

    lines = ("signal",)
    params = (("venue", None), ("history", 10**6), ("until", None), ("breaks", ()))

    def islive(self):
        return True

    def haslivedata(self):
        return False

    def start(self):
        super().start()
        self._next, self._rested = max(0, self.p.venue.now - self.p.history), False

    def _load(self):
        venue = self.p.venue
        if self._next == venue.now:
            venue.moment()
            self._rested = not self._rested
            if self._rested:
                return None
            if venue.now >= (self.p.until or len(venue.frame)):
                return False
            venue.advance()
            if venue.now in self.p.breaks:  # Three bars go by, and come as backfill.
                self.put_notification(self.CONNBROKEN)
                self.put_notification(self.DELAYED)
                for _ in range(3):
                    venue.advance()
            else:
                self.put_notification(self.LIVE)
        else:
            self.put_notification(self.DELAYED)
        row = venue.bars[self._next]
        self._next += 1
        self.lines.datetime[0] = bt.date2num(row.Index)
        for name in ("open", "high", "low", "close", "volume", "signal"):
            getattr(self.lines, name)[0] = getattr(row, name)
        return True
