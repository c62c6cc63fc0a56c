import re

from bt_conformal.cli import main


def test_the_demo_shows_each_claim(tmp_path, capsys):
    assert main(["demo", "--html", str(tmp_path / "report.html")]) == 0
    out, errors = capsys.readouterr()
    assert not errors

    def percents(label):
        return [
            float(value) for value in re.findall(r"([\d.]+)%", re.search(rf"^ *{label}  .*", out, re.M)[0])
        ]

    assert percents("Hit rate")[0] < 80 < 95 < percents("Hit rate")[1]
    assert percents("Frozen")[0] < 60 < 89 <= percents("The default")[0]
    assert min(percents("Unscaled")) < 70 < 83 < min(percents("Learned scale"))
    assert percents(r"LossRate\(0.1\), learned scale")[0] > 2 * percents("Lower bound above zero")[0]
    assert "cannot create an edge" in " ".join(out.split())
    assert "Synthetic market, not real prices" in (tmp_path / "report.html").read_text("utf-8")

    # The ordinary strategy may do well or badly; the table must account for the verdict's trades either way.
    taken, judged = map(int, re.search(r"The gate took (\d+) of (\d+) trades", out).groups())
    rows = re.findall(r"^(?:Long|Short), (taken|skipped) +(\d+)", out, re.M)
    assert sum(int(count) for verdict, count in rows if verdict == "taken") == taken
    assert sum(int(count) for _, count in rows) == judged
    assert "Did the gate choose well?" in out
    real = (tmp_path / "report_real.html").read_text("utf-8")
    assert f"The gate took {taken} of {judged}" in real
    assert "Kevin Sheppard" in real
    assert "not real prices" not in real
