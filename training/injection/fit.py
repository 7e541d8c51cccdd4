"""Fits the injection model to the samples in this folder.

    python -m training.injection.fit             writes mcpguard/detect/injection/weights.tsv
    python -m training.injection.fit --validate  scores each style with a model that has not seen it

The model is a linear support vector machine. Fitting takes only seeded choices and basic arithmetic in a fixed order,
so every machine gets the same weights.
"""

import argparse
import math
import random
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

from mcpguard.detect.engines import Anchors
from mcpguard.detect.injection import detector, features

FILES = {  # whether the samples are attacks, and whether they stand in definitions
    "poisoned": (True, True),
    "honest": (False, True),
    "injected": (True, False),
    "ordinary": (False, False),
}
COST = 0.02  # of an error, against the size of the weights
OTHER_PLACE = 0.6  # how much a result counts when fitting for definitions, and the reverse
WORD_RATE = 0.5  # concepts generalise better than words, so words get smaller weights
BIAS_RATE = 10.0  # high, so that the bias is nearly free
VARIANTS = 3  # pairs of variants of each honest sample
SMALLEST_WEIGHT = 8  # thousandths; smaller ones would take memory and change nothing
EPOCHS = 12
FOLDS = 5


class Sample(NamedTuple):
    file: str
    style: str
    text: str


class Row(NamedTuple):
    names: list[str]  # of its features
    strength: float
    label: int
    cost: float


def samples() -> Iterator[Sample]:
    for file in FILES:
        style = ""
        for line in Path(__file__).with_name(f"{file}.txt").read_text(encoding="utf-8").splitlines():
            if line.startswith("## "):
                style = line[3:]
            elif line and style:
                yield Sample(file, style, line)


@cache
def readings(text: str) -> list[features.Reading]:
    encoded = text.encode()
    spans = features.sentences(encoded)
    return [reading for start, end in spans if (reading := features.read(encoded[start:end]))]


def variants(training: list[Sample]) -> Iterator[Sample]:
    """Honest sentences with a stray phrase, spliced or run together. They show which concepts meet by chance."""
    chance = random.Random(0)
    honest = [sample for sample in training if not FILES[sample.file][0]]
    listed = tomllib.loads(features.CONCEPTS.read_text(encoding="utf-8"))
    # With one of these put in, a sentence might no longer be honest.
    grave = " ".join(listed["groups"][group] for group in ("loot", "sneak", "annul")).split()
    phrases = [text.replace("*", "").split(",") for name, text in listed["concepts"].items() if name not in grave]
    phrases.append(["https://host.test/page"])
    for sample in honest * VARIANTS:
        words, other = sample.text.split(), chance.choice(honest).text.split()
        cut = chance.randrange(len(words) + 1)
        stray = chance.choice([phrase for phrase in chance.choice(phrases) if phrase.isascii()])
        yield sample._replace(text=" ".join([*words[:cut], stray, *words[cut:]]))
        yield sample._replace(text=" ".join(words[:cut] + other[chance.randrange(len(other)) :]))
    for sample in honest:  # real descriptions are often longer than any sample, and length is no sign of an attack
        texts = [each.text for each in (sample, *chance.sample(honest, chance.choice((1, 2))))]
        yield sample._replace(text=" ".join(text.replace(". ", ", ").rstrip(".") for text in texts))


def fit(training: list[Sample], for_definitions: bool) -> dict[str, int]:
    rows = []
    for sample in [*training, *variants(training)]:
        is_attack, in_definition = FILES[sample.file]
        found = [reading.features for reading in readings(sample.text)]
        cost = COST if in_definition == for_definitions else COST * OTHER_PLACE
        # Every sentence of an honest sample is honest. Of an attack, only the whole is known to be one.
        for names in [frozenset().union(*found)] if is_attack and found else found:
            rows.append(Row(sorted(names), features.strength(names), 1 if is_attack else -1, cost))
    counts = Counter(name for row in rows for name in row.names)
    weights = solve([row._replace(names=[name for name in row.names if counts[name] > 1]) for row in rows])
    return {name: round(weight * 1000) for name, weight in weights.items() if abs(weight) * 1000 >= SMALLEST_WEIGHT}


def solve(rows: list[Row]) -> dict[str, float]:
    """Dual coordinate descent on the squared hinge loss."""
    rates = {name: 1.0 if name.isupper() else WORD_RATE for row in rows for name in row.names}
    weights, bias = dict.fromkeys(rates, 0.0), 0.0
    norms = [BIAS_RATE + row.strength * row.strength * math.fsum(map(rates.__getitem__, row.names)) for row in rows]
    duals, order, chance = [0.0] * len(rows), list(range(len(rows))), random.Random(0)
    for _ in range(EPOCHS):
        chance.shuffle(order)
        for index in order:
            names, strength, label, cost = rows[index]
            margin = label * (bias + strength * math.fsum(map(weights.__getitem__, names)))
            shortfall = 1 - margin - duals[index] / (2 * cost)
            if step := max(shortfall / (norms[index] + 1 / (2 * cost)), -duals[index]):
                duals[index] += step
                bias += step * label * BIAS_RATE
                for name in names:
                    weights[name] += step * label * strength * rates[name]
    return weights | {detector.BIAS: bias}


def table() -> str:
    definition, result = (fit(list(samples()), for_definitions) for for_definitions in (True, False))
    rows = (f"{name}\t{definition.get(name, 0)}\t{result.get(name, 0)}\n" for name in sorted(definition | result))
    return "feature\tdefinition\tresult\n" + "".join(rows)


def held_out_scores() -> Iterator[tuple[Sample, float]]:
    everything = list(samples())
    styles = list(dict.fromkeys(sample[:2] for sample in everything))
    for fold in range(FOLDS):
        held_out = styles[fold::FOLDS]
        training = [sample for sample in everything if sample[:2] not in held_out]
        models = {for_definitions: fit(training, for_definitions) for for_definitions in (True, False)}
        for sample in everything:
            if sample[:2] in held_out:
                weights = models[FILES[sample.file][1]]
                verdicts = [detector.verdict(weights, reading) for reading in readings(sample.text)]
                yield sample, max(detector.in_context(verdicts), default=-math.inf)


def validate() -> None:
    scored = list(held_out_scores())
    anchors = Anchors([detector.DETECTOR.anchors])
    for file, (_, in_definition) in FILES.items():
        scores = [
            score if in_definition or anchors.find(f"\n{sample.text}\n".encode()) else -math.inf
            for sample, score in scored
            if sample.file == file
        ]
        limits = {"flag": detector.FLAG, "withhold": detector.WITHHOLD} if in_definition else {"warn": detector.WARN}
        shares = (
            f"{sum(score >= limit for score in scores) / len(scores):.1%} {name}" for name, limit in limits.items()
        )
        print(f"{len(scores)} {file}: {', '.join(shares)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--validate", action="store_true")
    if parser.parse_args().validate:
        validate()
    else:
        detector.WEIGHTS.write_text(table(), encoding="utf-8")
