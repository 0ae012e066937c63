"""Saved fits: those of every release open whole, and a damaged one is named as damaged, with the place."""

import copy
import json
import pickle
import random
import re
import warnings

import numpy as np
import pytest
from helpers.sweeps import only
from helpers.world import DATA

import emdsl

SAVED = sorted((DATA / "saved").glob("*.json"))
LATEST = [path for path in SAVED if re.fullmatch(r"3217a84_.*|format1_(recalled|undetermined)", path.stem)]
REMOVED = object()
# A sound fit may lack these keys, or have null there, so nothing can tell that they were lost.
OPTIONAL = re.compile(
    r"groups|flat|iterates|vcov|selection|designs(\.\w+)?|se_method(\.clusters)?|backend|starts\.(moves|found_by|spurious)"
    r"|data\.(cluster|drop_incomplete|na|time|calendar)|selection\.\d+\.(lrt_p|screened)|(fixed|unidentified)\.\w+"
)
NULLABLE = re.compile(
    r"data\.weights|(se|derived|derived_se|iterates\.\d+)\.\w+|selection\.\d+\.(entropy|smallest_class)"
)
FREE = re.compile(r"selection\.\d+\.consts\.\w+")  # labels, which can be anything


def opened(saved, folder):
    (folder / "fit.json").write_text(json.dumps(saved))
    return emdsl.load_fit(folder / "fit.json")


def places(node, path=()):
    """Yields the path to every key, at any depth."""
    entries = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for key, value in entries:
        if isinstance(key, str):
            yield (*path, key), value
        yield from places(value, (*path, key))


def damages(value, rng):
    others = [other for other in ("text", 2.5, True, {"key": [None]}) if type(other) is not type(value)]
    others = [other for other in others if not (isinstance(value, int) and other == 2.5)]
    yield "removed", REMOVED
    yield "wrong type", rng.choice(others)
    yield "wrong shape", [[value, value], []]
    if isinstance(value, list) and value:
        yield "longer", [*value, value[-1]]
    if value is not None:
        yield "null", None


def damaged(saved, path, value):
    node = saved = copy.deepcopy(saved)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    if value is REMOVED:
        del node[path[-1]]
    return saved


def uses(fit, table):
    """Returns the summary, the predictions and a sample, as text."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        tables = fit.table(derived=True), fit.predict(table), fit.sample(20, data=table)
    return [str(fit.summary()), *(str({name: cells.tolist() for name, cells in rows.items()}) for rows in tables)]


def can_be_sound(place, kind, before):
    """Tells whether a sound fit could look as this one does after the damage."""
    if kind == "longer":
        return bool(re.fullmatch(r".*(warnings|notes|set_aside|fixed\.\w+)", place))
    is_lost = {"removed": OPTIONAL, "null": NULLABLE}.get(kind, FREE).fullmatch(place)
    return bool(is_lost or FREE.fullmatch(place) or place == "data.weights" and kind == "wrong type" and not before)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_saved_fits_of_every_release_open_whole(path, tmp_path):
    saved, fit = json.loads(path.read_text("utf-8")), emdsl.load_fit(path)
    fit.save(tmp_path / "again.json")
    again = json.loads((tmp_path / "again.json").read_text("utf-8"))
    assert json.dumps({key: value for key, value in again.items() if key in saved}) == json.dumps(saved)
    rows, data = fit.predict(DATA / saved["data"]["title"]), saved["data"]
    column = data["weights"] or data.get("sampling_weights")
    weights = np.array(rows[column], float) * data.get("sampling_scale", 1) if column else 1
    assert (rows["loglik"] * weights).sum() == pytest.approx(saved["loglik"])
    assert pickle.loads(pickle.dumps(fit)).to_dict() == fit.to_dict()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"format": 99}, "Upgrade"),
        ({"params": {"pi": [0.5, 0.5]}}, "damaged: params: it lacks"),
        ({"loglik": "high"}, "damaged: loglik: expected `float`, got `str`"),
        ({"loglik": -1.0}, "damaged: aic: it does not agree with loglik"),
        ({"levels": {"x": []}}, "damaged: levels.x"),
        ({"set": {"K": "3"}}, "damaged: consts.K"),
        ({"starts": {"tried": -1}}, r"damaged: starts.tried: expected `int` >= 0"),
        ({"text": "__import__('os').system('false')"}, "the model in .*:1:1"),
    ],
)
def test_damaged_fits_are_refused(change, message, tmp_path):
    saved = json.loads((DATA / "saved" / "format1_survey.json").read_text("utf-8"))
    with pytest.raises(emdsl.Error, match=message):
        opened(saved | change, tmp_path)


@pytest.mark.parametrize("path", only(LATEST[::2], SAVED), ids=lambda path: path.stem)
def test_damage_to_any_key_is_named_or_does_no_harm(path, tmp_path):
    saved, rng = json.loads(path.read_text("utf-8")), random.Random(path.stem)
    saved["iterates"], table = saved["iterates"][:1], DATA / saved["data"]["title"]
    sound, faults = uses(opened(saved, tmp_path), table), []
    for keys, before in places(saved):
        place = ".".join(map(str, keys))
        for kind, value in damages(before, rng):
            try:
                fit = opened(damaged(saved, keys, value), tmp_path)
            except emdsl.Error as error:
                is_named = "is damaged" in str(error) and (keys[0] in str(error) or kind == "removed")
                faults += [] if is_named or place == "format" else [(place, kind, str(error))]
                continue
            try:
                is_same = uses(fit, table) == sound
            except emdsl.Error:  # any other exception fails the test
                is_same = False
            faults += [] if is_same or can_be_sound(place, kind, before) else [(place, kind, "unnoticed")]
    assert faults == []
