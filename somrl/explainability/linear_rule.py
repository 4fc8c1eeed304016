"""One unit's rule: shorten and round it while it keeps its actions, and write it as text."""

from math import floor, log10
from typing import NamedTuple, Self

import numpy as np

MIN_AGREEMENT = 0.995  # the fraction of a unit's states in which a shorter rule keeps the action
SIGNIFICANT_DIGITS = (2, 3, 4)
NO_BREAK_SPACE = "\N{NO-BREAK SPACE}"  # `textwrap` keeps it, so a term stays on one line


class LinearRule(NamedTuple):
    """Computes `weights @ features + constants`: action scores, or a continuous action.

    Attributes:
        outputs: The index of each row's action or action dimension.
        weights: Shape (outputs, features).
        constants: Shape (outputs,).
        bounds: For continuous actions, the bounds of all dimensions, of shape (2, dimensions).
        tolerances: For continuous actions, the error in each dimension that counts as agreement.
    """

    outputs: np.ndarray
    weights: np.ndarray
    constants: np.ndarray
    bounds: np.ndarray | None = None
    tolerances: np.ndarray | None = None

    def select_actions(self, states: np.ndarray, masks: np.ndarray) -> np.ndarray:
        """Return action indices (-1 if all outputs are masked), or actions (states, outputs)."""
        values = states @ self.weights.T + self.constants
        if self.bounds is not None:
            return values.clip(*self.bounds[:, self.outputs])
        is_allowed = masks[:, self.outputs]
        best = np.where(is_allowed, values, -np.inf).argmax(axis=1)
        return np.where(is_allowed.any(axis=1), self.outputs[best], -1)

    def compute_agreement(
        self, states: np.ndarray, masks: np.ndarray, actions: np.ndarray
    ) -> float:
        """Return the fraction of `states` in which the rule selects `actions`."""
        selected = self.select_actions(states, masks)
        if self.tolerances is None:
            return float(np.mean(selected == actions))
        errors = abs(selected - actions[:, self.outputs])
        return float((errors <= self.tolerances[self.outputs]).all(axis=1).mean())

    def with_weights(self, weights: np.ndarray, mean: np.ndarray) -> Self:
        """Return a rule with other weights, and the same outputs at the state `mean`."""
        constants = self.constants + (self.weights - weights) @ mean
        return self._replace(weights=weights, constants=constants)


class RuleLine(NamedTuple):
    """One line of a printed rule: an output's index and name, and its condition or formula."""

    output: int | None
    name: str
    text: str


def simplify_rule(
    rule: LinearRule, states: np.ndarray, masks: np.ndarray, max_features: int, max_outputs: int
) -> LinearRule:
    """Return the fewest actions, terms and digits of `rule` that keep its actions in `states`.

    An omitted term is fixed at its mean. The first action's score is 0, and if there are two
    actions, the second's most influential weight is 1.
    """
    actions, mean, std = rule.select_actions(states, masks), states.mean(axis=0), states.std(axis=0)
    rule, importance = _select_outputs(rule, actions, max_outputs)
    influence = abs(rule.weights) * std * importance[:, None]
    influence[:, np.argsort(-influence.sum(axis=0), kind="stable")[max_features:]] = 0
    for threshold in [np.inf, *np.unique(influence[influence > 0])[::-1]]:
        short = rule.with_weights(np.where(influence >= threshold, rule.weights, 0), mean)
        if (agreement := short.compute_agreement(states, masks, actions)) >= MIN_AGREEMENT:
            break
    if is_threshold_rule(short):
        weight = short.weights[1, influence[1].argmax()]
        outputs = short.outputs if weight > 0 else short.outputs[::-1]
        short = LinearRule(outputs, short.weights / weight, short.constants / weight)
    for digits in SIGNIFICANT_DIGITS:
        rounded = _round_rule(short, states, digits)
        if rounded.compute_agreement(states, masks, actions) >= agreement * MIN_AGREEMENT:
            break
    return rounded


def _select_outputs(
    rule: LinearRule, actions: np.ndarray, max_outputs: int
) -> tuple[LinearRule, np.ndarray]:
    """Return the rule for the outputs to print, and a weight for comparing their terms."""
    if (tolerances := rule.tolerances) is not None:
        outputs = rule.outputs[:max_outputs]
        weights, constants = rule.weights[outputs], rule.constants[outputs]
        rule = rule._replace(outputs=outputs, weights=weights, constants=constants)
        return rule, 1 / tolerances[outputs]
    shares = np.bincount(actions) / len(actions)
    outputs = np.argsort(-shares, kind="stable")
    count = np.searchsorted(shares[outputs].cumsum(), MIN_AGREEMENT) + 1
    outputs = outputs[: min(count, max_outputs)]
    weights, constants = (array[outputs] - array[outputs[0]] for array in rule[1:3])
    return LinearRule(outputs, weights, constants), np.sqrt(shares[outputs])


def _round_rule(rule: LinearRule, states: np.ndarray, digits: int) -> LinearRule:
    """Round each number so that it changes its output by a similar amount."""
    round_array = np.vectorize(round_to_scale)
    stds = states.std(axis=0).clip(np.finfo(float).tiny ** 0.5)
    spreads = (abs(rule.weights) * stds).max(axis=1)  # of each output's strongest term
    scales = np.minimum(spreads[:, None] / stds, 10 * abs(rule.weights))
    rule = rule.with_weights(round_array(rule.weights, scales, digits), states.mean(axis=0))
    # A constant needs more digits if the features have a large offset, as in 101325 Pa.
    scales = np.where(spreads, spreads, rule.constants)
    return rule._replace(constants=round_array(rule.constants, scales, digits))


def round_to_scale(number: float, scale: float, digits: int) -> float:
    """Round `number` to the decimal position that leaves `digits` significant digits of `scale`."""
    return round(float(number), int(digits) - 1 - floor(log10(abs(scale) or 1))) + 0.0  # never -0


def is_threshold_rule(rule: LinearRule) -> bool:
    """Return whether `rule` selects one of two actions by comparing a sum with a constant."""
    return rule.bounds is None and len(rule.outputs) == 2 and bool(rule.weights.any())


def format_rule(
    rule: LinearRule, feature_names: list[str], output_names: list[str], times: str = "*"
) -> list[RuleLine]:
    """Return the lines of `rule`. `times` is the multiplication sign."""

    def format_sum(weights: np.ndarray, constant: float = 0) -> str:
        columns = sorted(np.flatnonzero(weights), key=lambda column: weights[column] != 1)
        terms = [(weights[column], feature_names[column]) for column in columns]
        texts: list[str] = []
        for number, name in terms + [(constant, "")] * bool(constant or not terms):
            factor = format_number(abs(number))
            text = factor if not name else name if factor == "1" else f"{factor}{times}{name}"
            sign = ("- " if number < 0 else "+ ") if texts else "-" * bool(number < 0)
            texts.append((sign + text).replace(" ", NO_BREAK_SPACE))
        return " ".join(texts)

    outputs = rule.outputs.tolist()
    names = [output_names[output] for output in outputs]
    if is_threshold_rule(rule):
        threshold = f">{NO_BREAK_SPACE}{format_number(-rule.constants[1])}"
        condition = f"if {format_sum(rule.weights[1])} {threshold}"
        return [
            RuleLine(outputs[1], names[1], condition),
            RuleLine(outputs[0], names[0], "otherwise"),
        ]
    if rule.bounds is None and len(outputs) == 1:
        return [RuleLine(outputs[0], names[0], "")]
    sums = [
        f"={NO_BREAK_SPACE}{text}"
        for text in map(format_sum, rule.weights, rule.constants, strict=True)
    ]
    heading = [RuleLine(None, "", "the highest score of:")] * (rule.bounds is None)
    return [*heading, *map(RuleLine, outputs, names, sums, strict=True)]


def format_number(number: float) -> str:
    """Return all digits of a rounded number."""
    return f"{number + 0.0:.15g}"
