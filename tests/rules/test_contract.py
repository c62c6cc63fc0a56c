import pytest

import bt_conformal as btc


class AfterLoss(btc.Rule):
    def __init__(self, state):
        self.state = state

    def start(self, context):
        return self.state()


class Sound(btc.RuleState):
    def __init__(self):
        self.lost = {}

    def weigh(self, candidate):
        return 0.5 if self.lost.get(candidate.feed) else 1

    def settle(self, candidate, result):
        self.lost[candidate.feed] = result.outcome < 0


class Forgetful(Sound):
    STATE = ()


class Fidgety(Sound):
    def weigh(self, candidate):
        self.lost["asked"] = not self.lost.get("asked")
        return float(self.lost["asked"])


class Shared(Sound):
    settled = []

    def weigh(self, candidate):
        return 1 / (1 + len(self.settled))

    def settle(self, candidate, result):
        self.settled.append(result)


BUILT_IN = [
    btc.LowerBound(),
    btc.LossRate(0.3),
    btc.DownsideBudget(0.002),
    btc.Expectancy(),
    btc.SkipWorst(0.2),
    btc.RiskCap(0.01),
]


@pytest.mark.parametrize(
    "rule", [*BUILT_IN, BUILT_IN[3:], AfterLoss(Sound), lambda entry: entry.time.weekday() < 4]
)
def test_sound_rules_pass(rule):
    assert btc.check_rule(rule) is None


@pytest.mark.parametrize(
    ("rule", "words"),
    [
        (AfterLoss(Forgetful), "STATE"),
        (AfterLoss(Fidgety), "change nothing"),
        (AfterLoss(Shared), "afresh"),
        (AfterLoss(dict), "RuleState"),
        (lambda entry: entry.exposure, "from 0 to 1"),
        (lambda entry: min(abs(entry.interval.lower), 1), "nan"),
    ],
)
def test_each_broken_promise_is_named(rule, words):
    with pytest.raises(AssertionError, match=words):
        btc.check_rule(rule)


def test_a_rule_that_knows_no_hedge_is_found_out():
    with pytest.raises(KeyError, match="both"):
        btc.check_rule(lambda entry: {"long": 1.0, "short": 0.5}[entry.side])
