"""Districts with no model: what is found, what the chances are worth, and the cost of 1,000 districts.

Bursts of 5, 10 and 20 % of the mean inflow are added about every 40 days, for five. The baseline is the last day's
forecast error, with the threshold that is best in hindsight at no more than 4 other alarms a district and year.

python -m benchmarks.districts [accuracy] [speed]
"""

import sys
import tracemalloc

import numpy as np
import pandas as pd

import monitor
from benchmarks.common import SHARED, cpu_seconds
from simulators.districts import Town, town

HISTORY, BURST, ALLOWED = 35 * 24, 5 * 24, 4
REAL = SHARED / "data/water/real-inflows/2021.csv.gz"


def forecast_error(inflows):
    """The last day's mean error against the same hour of 14 days, each hour weighed by its spread."""

    def usual(table, days, least):
        return table.groupby(table.index.hour).transform(lambda h: h.shift().rolling(days, min_periods=least).median())

    error = inflows - usual(inflows, 14, 7)
    weight = usual(error.abs(), 28, 10) ** -2
    mean = (error * weight).rolling(24, min_periods=12).mean() / weight.rolling(24, min_periods=12).mean()
    return mean / mean.abs().shift(24).rolling(42 * 24, min_periods=14 * 24).median()


def with_bursts(inflows, seed):
    """Return the inflows, and each hour's burst by its number, or 0."""
    random, values = np.random.default_rng(seed), inflows.to_numpy(copy=True)
    bursts = np.zeros(values.shape, int)
    for district, mean in enumerate(inflows.mean()):
        for start in HISTORY + np.cumsum(random.integers(25 * 24, 55 * 24, len(values) // (25 * 24))):
            during = slice(start, start + BURST), district
            if np.isfinite(values[during]).sum() > 0.8 * BURST:
                bursts[during] = number = bursts.max() + 1
                values[during] += (0.05, 0.1, 0.2)[number % 3] * mean
    return pd.DataFrame(values, inflows.index, inflows.columns), bursts


def score(alarms, bursts):
    """The shares of bursts that are found, and found within a day, and the other alarms a district and year."""
    young = np.where(np.roll(bursts, 25, axis=0) == bursts, 0, bursts)
    found, early = (len(set(each[alarms].tolist()) - {0}) for each in (bursts, young))
    others = (alarms[HISTORY:].sum() - found) / bursts[HISTORY:].size * 365 * 24
    return found / bursts.max(), early / bursts.max(), others


def baseline(inflows, bursts):
    statistic, scores = forecast_error(inflows), []
    for threshold in np.arange(3, 16, 0.5):
        above = statistic > threshold
        scores.append(score((above & (above.rolling(73, min_periods=1).sum() == 1)).to_numpy(), bursts))
    return max(each for each in scores if each[2] <= ALLOWED)


def ours(inflows, bursts, claims):
    model = monitor.fit(sensors=Town(inflows, None).sensor_table(), history=inflows[:HISTORY])
    alarms, real = np.zeros(bursts.shape, bool), {}
    for event in model.replay(inflows[HISTORY:]):
        if event.finding.kind == "leak" and event.stage != "cleared":
            hour = inflows.index.searchsorted(pd.Timestamp(event.time, unit="us", tz="UTC"))
            cell = hour, inflows.columns.get_loc(event.finding.candidates[0].element)
            alarms[cell] |= event.stage == "raised"
            if event.subject not in real or event.time - event.finding.onset < BURST * 3600e6:
                claims.append((event.finding.measures["chance"], real.setdefault(event.subject, bursts[cell] > 0)))
    return score(alarms, bursts)


def accuracy():
    towns = {"simulated, 30 districts": lambda seed: town(30, 400, seed).inflows}
    if REAL.exists():
        real = pd.read_csv(REAL, index_col="time", parse_dates=True)
        real = real[~real.index.duplicated()].asfreq("h").tz_localize("UTC")
        towns["real, 10 districts"] = lambda _: real
        towns["real, run backwards"] = lambda _: real[::-1].set_axis(real.index[0] + (real.index - real.index[0]))
        towns["real, 2 districts at a time"] = lambda seed: real.iloc[:, seed % 5 :: 5]
    print("| Inflows | Found | Within 24 h | Other alarms a year | The baseline's three |||")
    claims = {}
    for name, inflows in towns.items():
        runs = [with_bursts(inflows(seed), seed) for seed in range(100, 103 if "simulated" in name else 110)]
        own = np.mean([ours(*run, claims.setdefault(name, [])) for run in runs], axis=0)
        theirs = np.mean([baseline(*run) for run in runs], axis=0)
        print(f"| {name} |", *("{:.2f} | {:.2f} | {:.1f} |".format(*scores) for scores in (own, theirs)))
    for name, pairs in claims.items():
        table = pd.DataFrame(pairs, columns=["claimed", "an added burst"])
        groups = table.groupby(pd.cut(table["claimed"], [0, 0.3, 0.6, 0.8, 1]), observed=True)
        print(f"\n{name}\n{groups.mean().assign(events=groups.size()).round(2)}")


def speed():
    made = town(1000, 35 + 365)
    inflows, _ = with_bursts(made.inflows.iloc[:, :100], 0)
    made.inflows.iloc[:, :100] = inflows
    fitting, model = cpu_seconds(lambda: monitor.fit(sensors=made.sensor_table(), history=made.inflows[:HISTORY]))
    year = made.inflows[HISTORY:]
    seconds, events = cpu_seconds(lambda: sum(1 for _ in model.replay(year)))
    theirs, _ = cpu_seconds(lambda: forecast_error(year))
    tracemalloc.start()
    sum(1 for _ in model.replay(year))
    peak = (tracemalloc.get_traced_memory()[1] + year.to_numpy().nbytes) / 1e6
    print(
        f"1,000 districts: fit {fitting:.1f} s; a year's replay {seconds:.1f} s, {seconds / theirs:.2f} × the baseline"
    )
    print(f"{events} events; {peak:.0f} MB at most, the readings included")


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "speed"]:
        {"accuracy": accuracy, "speed": speed}[part]()
