"""Writes the tables of ../examples.toml: python models/examples/make.py [NAME ...], in a clone, with pandas."""

import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd

import emdsl

HERE = Path(__file__).parent
ROWS = 400


def public(name, weight=None, **renamed):
    """Returns a table of the tests. A row with a weight is repeated so often."""
    table = pd.read_csv(HERE.parents[1] / "tests" / "tables" / f"{name}.csv")
    table = table.loc[table.index.repeat(table.pop(weight))] if weight else table
    return table.rename(columns={old: new for new, old in renamed.items()})


def extracts():
    waiting, iris, lung = public("faithful", x="waiting")[["x"]], public("iris"), public("lung")
    lung, housing = lung.assign(event=lung.status - 1), public("housing", "Freq", y="Sat", influence="Infl")
    ranks = housing[["y", "influence"]].map({"Low": 1, "Medium": 2, "High": 3}.get)
    return {
        "coins": public("coins"),
        "linkage": public("linkage", "count"),
        "blood_groups": public("abo", "count"),
        "faithful": public("faithful"),
        "waiting": waiting,
        "waiting_in_bins": pd.DataFrame({"low": waiting.x // 5 * 5, "high": waiting.x // 5 * 5 + 5}),
        "geyser": public("geyser_waiting"),
        "iris": iris.drop(columns="Species"),
        "iris_partly_labelled": iris.assign(Species=iris.Species.where(iris.index % 5 == 0)),
        "carcinoma": public("carcinoma"),
        "survey": public("gss82"),
        "cheating": public("cheating"),
        "deaths": public("deaths", "count"),
        "widows": public("widows", "count"),
        "absences": public("quine"),
        "litters": public("lirat"),
        "turtles": public("turtles"),
        "stackloss": public("stackloss"),
        "articles": public("biochemists", y="art")[["y", "fem", "kid5", "ment"]],
        "housing": ranks.assign(contact=1 * (housing.Cont == "High").to_numpy()),
        "lung": lung[["time", "event", "age", "sex"]],
        "lung_times": lung[["time", "event"]],
        "tobin": public("tobin", y="durable"),
        "returns": public("sp500"),
        "airquality": public("airquality").astype({"Ozone": "Int64", "Solar.R": "Int64"}),
        "abilities": public("holzinger").filter(regex=r"^x\d"),
        "lsat": public("lsat7", "freq"),
        "science": public("science"),
        "dyestuff": public("dyestuff"),
        "sleep": public("sleepstudy"),
        "chicks": public("chickweight"),
        "seizures": public("epil", group="subject"),
        "penicillin": public("penicillin", y="diameter", rater="plate", item="sample"),
        "airline": public("airline", y="passengers").assign(y=lambda table: np.log(table.y)),
        "nile": public("nile", y="flow"),
    }


def designs(rng):
    """Returns the covariates and groups of the simulated tables that need any."""
    row, x, w = np.arange(ROWS), *rng.normal(size=(2, ROWS)).round(2)
    pupils = {"school": row // 20 + 1, "class": row // 5 % 4 + 1}
    grouped = {"group": row // 8 + 1, "x": x}
    followed = {"time": np.full(ROWS, 12), "event": np.zeros(ROWS, int)}  # the study ends at time 12
    home, away = np.array(list("ABCDEFGHIJKLMNOP"))[np.array(np.nonzero(1 - np.eye(16)))]
    return {
        "ratings": {"item": np.arange(900) // 3 + 1, "rater": np.tile(["Ann", "Bo", "Cy"], 300)},
        "words": {f"x{word}": np.full(ROWS, 5) for word in range(1, 5)},
        "waits": {"cluster": row // 8 + 1},
        "excess_zeros": {"x": x, "w": w},
        **dict.fromkeys(["lines", "count_lines", "choices"], {"x": x}),
        **dict.fromkeys(["repeated_answers", "repeated_ratings"], grouped),
        "censored_lifetimes": followed,
        "cured": {"x": x} | followed,
        "frailty": grouped | followed,
        "marker": {"subject": row // 4 + 1, "visit": row % 4} | followed,
        "assays": {"limit": rng.choice([0.5, 1], ROWS)},
        "studies": {"v": rng.uniform(0.01, 0.1, 20).round(3)},
        "marks": pupils,
        "passes": pupils | {"x": x},
        "regions": {"region": np.arange(2000) // 50 + 1, "school": np.arange(2000) // 10 % 5 + 1},
        "answers": {"person": np.arange(1000) // 20 + 1, "item": np.arange(1000) % 20 + 1},
        "games": {"home": home, "away": away},
        "visits": {"patient": row // 4 + 1, "gap": (row % 4 > 0) * (0.5 + np.abs(x)), "state": np.ones(ROWS, int)},
        "detections": {"b": row % 4 + 1},
    }


def simulated(entry, design):
    model = emdsl.load(entry["models"], **entry.get("consts", {}))
    return pd.DataFrame(model.sample(entry["truth"], None if design else ROWS, data=design, seed=1))


if __name__ == "__main__":
    tables, covariates = extracts(), designs(np.random.default_rng(0))
    for name, entry in tomllib.loads(HERE.with_suffix(".toml").read_text("utf-8")).items():
        if name in sys.argv or not sys.argv[1:]:
            table = simulated(entry, covariates.get(name)) if "truth" in entry else tables[name]
            table.to_csv(HERE / f"{name}.csv", index=False, float_format="%.5g")
