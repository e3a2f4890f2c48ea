"""Generated files with a known segment or none, and streams whose gap has a known cause."""

import numpy as np

CHANGE = 20_000  # the event at which a stream changes
# Each planted segment holds 2% of the rows.
PLANTED = {
    "one code": lambda x: {"branch": x["branch"] == 117},
    "two columns": lambda x: {"channel": x["channel"] == "Broker", "region": x["region"] == "North"},
    "three columns": lambda x: {
        "region": x["region"] == "North",
        "product": x["product"] == "card",
        "debt": x["debt"] > 0.6,
    },
}
# What a gap that is the same everywhere may mean: a group's chance, given that of the others.
EVEN_GAPS = {
    "none": lambda chance: chance,
    "ratio": lambda chance: 0.7 * chance,
    "difference": lambda chance: chance - 0.12,
    "odds": lambda chance: chance / (chance + 2.5 * (1 - chance)),
}


def applications(rng, n):
    """Twenty columns, and the chance of approval that five of them give."""
    income = rng.standard_normal(n)
    columns = {
        "channel": rng.choice(["Web", "Office", "Phone", "Broker"], n, p=[0.4, 0.3, 0.2, 0.1]),
        "region": rng.choice(["North", "East", "South", "West", "Centre"], n),
        "product": rng.choice(["card", "car", "home", "study"], n),
        "branch": rng.integers(100, 150, n),
        "income": np.round(np.exp(10.8 + 0.4 * income), -1),
        "credit": np.round(680 + 30 * income + 40 * rng.standard_normal(n)),
        "debt": np.round(rng.random(n), 3),
        "years": np.where(rng.random(n) < 0.1, np.nan, rng.poisson(6, n)),
    }
    columns |= {f"kind_{k}": rng.choice(list("abcdefgh")[: 2 + k], n) for k in range(6)}
    columns |= {f"size_{k}": np.round(rng.standard_normal(n), 3) for k in range(6)}
    merit = 0.5 * income + (columns["credit"] - 680) / 100 - columns["debt"] + 0.7
    merit += 0.4 * (columns["product"] == "home") - 0.3 * (columns["channel"] == "Phone")
    return columns, 1 / (1 + np.exp(-merit))


def made_file(seed, n, planted=None, gap="none", pockets=0):
    """The columns, the decisions and the groups. In a planted segment, women have a third of their chance.

    In each of some `pockets` of two or three columns, everyone has half of theirs.
    """
    rng = np.random.default_rng(seed)
    columns, chance = applications(rng, n)
    female = rng.random(n) < 0.45
    for pocket in range(pockets):
        is_inside = (columns[f"kind_{pocket % 6}"] == "a") & (columns[f"size_{pocket // 3 % 6}"] > 0.8)
        chance[is_inside & ((columns["product"] == "car") | (pocket % 2 == 0))] /= 2
    chance = np.where(female, EVEN_GAPS[gap](chance), chance)
    if planted:
        chance[female & np.all(list(PLANTED[planted](columns).values()), 0)] /= 3
    return columns, rng.random(n) < chance, np.where(female, "female", "male")


# By design, a row's chance of being sampled, given its decision, whether it is a woman's, and its columns.
DESIGNS = {
    "by chance": lambda approved, female, x: np.minimum(np.exp(x["size_0"] - 2), 1),
    "few approvals": lambda approved, female, x: np.where(approved, 0.05, 1),
    "few denials": lambda approved, female, x: np.where(approved, 1, 0.05),
    "few of women's approvals": lambda approved, female, x: np.where(approved & female, 0.05, 0.5),
    "by region and decision": lambda approved, female, x: np.where(
        approved & (x["region"] == "North"), 0.05, 0.5
    ),
}


def sampled_file(seed, n, design, **kind):
    """A sample of `made_file`, and last the weights that undo the sampling."""
    columns, approved, sex = made_file(seed, n, **kind)
    chances = DESIGNS[design](approved, sex == "female", columns)
    rows = np.random.default_rng([seed, 1]).random(n) < chances
    return {name: own[rows] for name, own in columns.items()}, approved[rows], sex[rows], 1 / chances[rows]


# By scenario, the cause of its breach. The last two have no change: their gap is there from the start.
CAUSES = {
    "incomes fall": "mix",
    "sent to brokers": "mix",
    "brokers grow": "mix",
    "marked down": "treatment",
    "marked down on the web": "treatment",
    "always poorer": "mix",
    "always marked down": "treatment",
}


def made_stream(seed, scenarios, n=2 * CHANGE, change=CHANGE):
    """Ten columns of context, the decisions and the groups. Income and credit are correlated."""
    rng = np.random.default_rng(seed)
    female = rng.random(n) < 0.45
    later = np.arange(n) >= change

    def women(now, always=None):
        return female & ((later & (now in scenarios)) | (always in scenarios))

    income = rng.standard_normal(n) - 0.9 * women("incomes fall", "always poorer")
    credit = 0.6 * income + 0.8 * rng.standard_normal(n)
    is_sent = women("sent to brokers") | (later & ("brokers grow" in scenarios))
    is_broker = rng.random(n) < np.where(is_sent, 0.65, 0.12)
    channel = np.where(is_broker, "broker", rng.choice(["web", "branch"], n))
    merit = 0.3 + income + 0.5 * credit - is_broker * (2.5 if "sent to brokers" in scenarios else 0.5)
    merit -= 2.2 * (
        female & is_broker & ("brokers grow" in scenarios)
    )  # Brokers have always marked them down.
    merit -= women("marked down", "always marked down")
    merit -= 3 * (women("marked down on the web") & (channel == "web"))
    context = {"channel": channel, "income": np.round(np.exp(10.8 + 0.4 * income), -1)}
    context["credit"] = np.round(680 + 50 * credit)
    context |= {f"kind_{k}": rng.choice(list("abcdef"), n) for k in range(4)}
    context |= {f"size_{k}": np.round(rng.standard_normal(n), 3) for k in range(3)}
    return context, rng.logistic(size=n) < merit, np.where(female, "female", "male")


# Streams with a column of many codes, and the cause of each one's breach.
CODED_CAUSES = {
    "sent to stricter codes": "mix",
    "codes that always marked them down grow": "mix",
    "marked down": "treatment",
    "their codes are marked down": "treatment",
    "always in stricter codes": "mix",
    "always marked down": "treatment",
}


def coded_stream(seed, scenarios, n_codes, as_numbers=False, n=2 * CHANGE, change=CHANGE):
    """Like `made_stream`, with a code among the columns. Codes differ in strictness, income and women."""
    rng = np.random.default_rng(seed)
    ease, womens = rng.standard_normal((2, n_codes))
    female = rng.random(n) < 0.45
    later = np.arange(n) >= change

    def drawn(leaning):
        return rng.choice(n_codes, n, p=np.exp(leaning) / np.exp(leaning).sum())

    is_biased = "codes that always marked them down grow" in scenarios
    is_sent = later & (is_biased or "sent to stricter codes" in scenarios)
    is_sent |= "always in stricter codes" in scenarios
    womens_codes = np.where(is_sent, drawn(womens / 2 - ease), drawn(womens / 2))
    code = np.where(female, womens_codes, drawn(-womens / 2))
    income = 0.3 * ease[code] + rng.standard_normal(n)
    merit = 0.6 + 0.7 * income + (female * np.where(ease[code] < -0.5, -2.5, 1) if is_biased else ease[code])
    merit -= 1.3 * female * ((later & ("marked down" in scenarios)) | ("always marked down" in scenarios))
    merit -= 3 * later * (womens[code] > 0) * ("their codes are marked down" in scenarios)
    names = 10_000 + rng.permutation(89_999)[:n_codes]
    context = {"zip": names[code] if as_numbers else np.char.add("z", names.astype(str))[code]}
    context["income"] = np.round(np.exp(10.8 + 0.4 * income), -1)
    context |= {f"kind_{k}": rng.choice(list("abcdef"), n) for k in range(4)}
    context |= {f"size_{k}": np.round(rng.standard_normal(n), 3) for k in range(4)}
    return context, rng.logistic(size=n) < merit, np.where(female, "female", "male")


def feed(monitor, stream, start=0, end=None):
    context, approved, sex = stream
    rows = slice(start, end)
    given = {name: column[rows] for name, column in context.items()}
    monitor.update_many(decision=approved[rows], groups={"sex": sex[rows]}, context=given)
    return monitor
