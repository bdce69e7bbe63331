"""Subjects: a column, or a part of an identifier or file name, whose rows belong together."""

import re
from collections.abc import Iterator
from dataclasses import replace
from string import digits
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from foldwise.data.dependence import Dependence
from foldwise.data.features import are_whole, factorize
from foldwise.data.schema import kind_of, levels_of
from foldwise.data.screening.identifiers import is_named_like_measurement
from foldwise.splits.dependence import hints
from foldwise.splits.dependence.neighbours import Relation, nearest
from foldwise.splits.dependence.points import MANY_LEVELS, number_columns
from foldwise.splits.dependence.probe import MOST_PAIRS, Drop, Probe

EXCESS, DROP = 0.25, 0.2
"""So many more rows than by chance have a nearest neighbour of their subject, and so much skill is lost."""
HINTED_DROP, FEWEST_HINTED = 0.04, 3
NEARLY_CONSTANT, SMALL_SUBJECT = 0.7, 20
"""A category that nearly settles the target, and has no more rows for each value, can only be memorised."""
MOST_NUMBERS, MOST_PARTS = 3, 8

_TOKEN = re.compile(r"(?<![^\W_])[\da-f]{8,}(?![^\W_])|[^\W\d_]*\d+|[^\W\d_]+")
"""A hash, a number with any letters before it, or a word."""


class _Candidate(NamedTuple):
    column: Any
    values: pd.Series
    is_hinted: bool
    part: str = ""
    is_category: bool = False
    """Whether a model gets it as one, and so can tell its values apart whatever the other features."""
    in_index: bool = False


def find_subjects(probe: Probe) -> Dependence | None:
    """The subjects that matter most. Near equals go by a hint, then by being whole, then the finest."""
    candidates = (each for each in _candidates(probe) if each.column not in probe.dataset.kept)
    tested = [(each.is_hinted, found) for each in candidates if (found := _test(probe, each))]
    most = max((found.shuffled - found.apart for _, found in tested), default=0)
    tested = [pair for pair in tested if pair[1].shuffled - pair[1].apart >= 0.8 * most - 0.02]
    return (
        max(tested, key=lambda pair: (pair[0], not pair[1].part, pair[1].codes.max()))[1] if tested else None
    )


def _test(probe: Probe, candidate: _Candidate) -> Dependence | None:
    codes, names = _coded(candidate.values)
    fewest, share, largest = (FEWEST_HINTED, 0.05, 0.75) if candidate.is_hinted else (MANY_LEVELS, 0.25, 0.5)
    if len(names) < fewest:
        return None
    if candidate.column in probe.numbers:
        probe = replace(probe, without=[*probe.without, candidate.column])
    codes, names = _completed(probe, codes, names)
    sizes, relation = np.bincount(codes), Relation(codes)
    related = np.flatnonzero(sizes[codes] > 1)
    if (sizes > 1).sum() < fewest or len(related) < share * len(codes) or sizes.max() > largest * len(codes):
        return None
    if len(related) < len(codes) / 2:
        probe = replace(probe, among=related)
    drop = _by_features(probe, relation, candidate.is_hinted)
    if drop is None and candidate.is_hinted:
        drop = _by_targets(probe, relation, HINTED_DROP)
    elif drop is None and candidate.is_category and len(codes) <= SMALL_SUBJECT * len(sizes):
        drop = _by_targets(probe, relation, NEARLY_CONSTANT)
    if drop is None or _are_the_classes(probe, codes):
        return None
    source = candidate.column, candidate.part
    return Dependence("subjects", codes, *drop[:2], *source, names, in_index=candidate.in_index)


def _coded(values: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Codes and names, as for given groups. A row without a value has −1."""
    if kind_of(values.dtype) == "category":
        indices, levels = levels_of(values)
        codes, names = factorize(np.array([level or None for level in levels], object), sort=True)
        codes = codes[indices]
    else:
        codes, names = pd.factorize(values, sort=True)
    return codes, np.asarray(names)


def _completed(probe: Probe, codes: np.ndarray, names: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A row without a subject gets that of its nearest neighbour, if the features show subjects reliably.

    Otherwise it is a subject of its own.
    """
    missing, known = np.flatnonzero(codes < 0), np.flatnonzero(codes >= 0)
    if not len(missing):
        return codes, names
    is_judged = (codes[probe.rows] >= 0) & (codes[probe.closest] >= 0)
    agree = (codes[probe.rows] == codes[probe.closest])[is_judged]
    if agree.sum() > max(MANY_LEVELS, len(agree) / 2) and len(missing) * len(known) <= MOST_PAIRS:
        codes[missing] = codes[nearest(probe.points, missing, 1, among=known).others[:, 0]]
        return codes, names
    codes[missing] = len(names) + np.arange(len(missing))
    return codes, np.array([*map(str, names), *(f"unknown {count}" for count in range(len(missing)))], object)


def _are_the_classes(probe: Probe, codes: np.ndarray) -> bool:
    """Whether most rows' class has no other subject, as when the task is to tell people apart."""
    if not probe.dataset.target.task.is_exclusive:
        return False
    classes = probe.dataset.target.values
    _, firsts = np.unique(classes * (codes.max() + 1) + codes, return_index=True)
    return bool((np.bincount(classes[firsts])[classes] == 1).mean() > 0.5)


def _by_features(probe: Probe, relation: Relation, is_hinted: bool) -> Drop | None:
    """The drop, if the other features give the subject away and the probe gains by that."""
    if probe.excess(relation) < EXCESS:
        return None
    # What only its coordinates give away is a place, where new rows will be too.
    coordinates = [] if is_hinted else list(filter(hints.suggests_coordinate, probe.numbers))
    if coordinates and replace(probe, without=[*probe.without, *coordinates]).excess(relation) < EXCESS:
        return None
    drop = probe.enlarged.drop_without(relation, probe.strata)
    # Even where the probe gains nothing, a real subject's rows are not independent, as intervals must know.
    return drop if is_hinted or drop.exceeds(DROP) else None


def _by_targets(probe: Probe, relation: Relation, least: float) -> Drop | None:
    """The drop, if a row of the same subject says more about a row's target than about its lookalike's."""
    rng = np.random.default_rng(0)
    shuffled = rng.permutation(len(relation.codes))
    order = shuffled[np.argsort(relation.codes[shuffled], kind="stable")]
    is_pair = relation.holds(order[:-1], order[1:]) & probe.may_use(order[:-1], order[1:])
    earlier, later = order[:-1][is_pair], order[1:][is_pair]
    if not len(later):
        return None
    # All pairs show more surely than the sample whether the targets are alike at all.
    by_chance = probe.errors(rng.permutation(later), earlier)
    if not probe.drop(probe.errors(later, earlier), by_chance).exceeds(least, sure=4):
        return None
    relatives = np.arange(len(order))
    relatives[later], relatives[earlier] = earlier, later
    probe = probe.enlarged
    has_one = relatives[probe.rows] != probe.rows
    rows, lookalikes = probe.rows[has_one], probe.closest_apart(relation)[has_one]
    if not len(rows):
        return None
    drop = probe.drop(probe.errors(relatives[rows], rows), probe.errors(relatives[rows], lookalikes))
    return drop if drop.exceeds(least, sure=0) else None


def _candidates(probe: Probe) -> Iterator[_Candidate]:
    dataset = probe.dataset
    if dataset.paths is not None:
        paths = [dataset.paths[position] for position in dataset.positions]
        for depth in 1, 2, 3:
            ends = ["/".join(path.parts[-depth:]) for path in paths]
            yield from _parts(probe, None, pd.Series(ends, dtype=object))
    if (table := dataset.table) is None or dataset.schema is None:
        return
    categories = [each.name for each in dataset.schema.categories if len(each.levels) >= MANY_LEVELS]
    unused = [found.column for found in dataset.unusable if found.kind in ("identifier", "row counter")]
    hinted = filter(hints.suggests_subjects, probe.without)
    for name in dict.fromkeys([*hinted, *categories, *unused, *_shared_numbers(probe)]):
        if hints.suggests_category(name):
            continue
        values, is_hinted = table[name], hints.suggests_subjects(name)
        if is_hinted or name not in unused or _excess_of(probe, values) >= EXCESS:
            is_named = is_hinted or hints.names_a_subject(values.iloc[probe.rows[0]])
            yield _Candidate(name, values, is_named, is_category=name in categories)
        if kind_of(values.dtype) == "category":
            yield from _parts(probe, name, values)
    for level in probe.index_levels:
        if (
            kind_of(level.dtype) == "date"
            or hints.suggests_category(level.name)
            or hints.suggests_time(level.name)
        ):
            continue
        if (is_hinted := hints.suggests_subjects(level.name)) or _excess_of(probe, level) >= EXCESS:
            yield _Candidate(level.name, level, is_hinted, in_index=True)
        if kind_of(level.dtype) == "category":
            yield from (each._replace(in_index=True) for each in _parts(probe, level.name, level))


def _excess_of(probe: Probe, values: pd.Series) -> float:
    return _excess_among(probe, _coded(values.iloc[np.r_[probe.rows, probe.closest]])[0])


def _excess_among(probe: Probe, codes: np.ndarray) -> float:
    """The probe's `excess`, from the codes of just its sample and then of their nearest neighbours."""
    ours, theirs = np.split(codes, 2)
    return float(
        ((ours == theirs)[ours >= 0].sum() - (ours == theirs[probe.mixed])[ours >= 0].sum()) / len(ours)
    )


def _shared_numbers(probe: Probe) -> list[Any]:
    """The few columns of whole numbers that nearest neighbours share most, though other rows seldom do."""
    numbers = number_columns(probe.dataset, probe.without)
    ours, theirs = numbers[probe.rows], numbers[probe.closest]
    shared, by_chance = (ours == theirs).mean(axis=0), (ours == theirs[probe.mixed]).mean(axis=0)
    places = np.flatnonzero((shared - by_chance >= EXCESS) & (by_chance < 0.3))
    places = places[np.argsort((by_chance - shared)[places])]
    varied = (place for place in places if _share_rare_values(ours[:, place], theirs[:, place]))
    names = [probe.numbers[place] for place in varied if are_whole(np.nan_to_num(ours[:, place]))]
    return [name for name in names if not is_named_like_measurement(name)][:MOST_NUMBERS]


def _share_rare_values(ours: np.ndarray, theirs: np.ndarray) -> bool:
    """Whether neighbours share more than a common value or two, such as a pixel's black and white."""
    _, codes, counts = np.unique(ours, return_inverse=True, return_counts=True)
    is_rare = counts[codes] < 1.5 / MANY_LEVELS * len(ours)
    return len(counts) >= MANY_LEVELS and bool((is_rare & (ours == theirs)).mean() >= EXCESS)


def _parts(probe: Probe, column: Any, texts: pd.Series) -> Iterator[_Candidate]:
    """Each word or number of the texts, and each run of them from the start, that may name a subject."""
    ours, theirs = (texts.iloc[rows].tolist() for rows in (probe.rows, probe.closest))
    example = next((text for text in ours if isinstance(text, str)), "")
    our_tokens, their_tokens = list(map(_tokens, ours)), list(map(_tokens, theirs))
    count = len(_tokens(example))
    varied = [at for at in range(count) if len({each[at] for each in our_tokens if len(each) > at}) > 1][
        :MOST_PARTS
    ]
    pieces = [slice(at + 1) for at in varied if at < count - 1] + [slice(at, at + 1) for at in varied if at]
    for piece in pieces + [slice(-1)] * (count > 2):
        near, far = (
            np.mean([bool(a) and a[piece] == b[piece] for a, b in zip(our_tokens, others, strict=True)])
            for others in (their_tokens, [their_tokens[place] for place in probe.mixed])
        )
        part = _part(example, piece) or ""
        if (is_hinted := hints.names_a_subject(part)) or near - far >= EXCESS:
            yield _Candidate(column, pd.Series([_part(text, piece) for text in texts]), is_hinted, part)
    if count == 1 and (stem := example.rstrip(digits)) not in ("", example):  # As in `anna12`.
        stems = [text.rstrip(digits) for text in map(str, ours + theirs)]
        if _excess_among(probe, pd.factorize(np.array(stems, object))[0]) >= EXCESS:
            values = pd.Series([text.rstrip(digits) if isinstance(text, str) else None for text in texts])
            yield _Candidate(column, values, False, stem)


def _tokens(text: Any) -> list[str]:
    return _TOKEN.findall(text) if isinstance(text, str) else []


def _part(text: Any, piece: slice) -> str | None:
    found = list(_TOKEN.finditer(text))[piece] if isinstance(text, str) else []
    return text[found[0].start() : found[-1].end()] if found else None
