"""Write a policy as an ONNX model.

For one small map, a runtime's time is almost all overhead per node, so that graph has few nodes.
"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from numpy.typing import DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from onnx.helper import make_tensor_value_info as declare

from somrl.common.atomic_files import write_atomically
from somrl.encoding.history import HistoryLayout
from somrl.exporters.folding import FoldedPolicy, FoldedSearch
from somrl.exporters.policy_spec import FLOAT32_MAX
from somrl.tabular.actions import get_box_bounds, is_integer_box
from somrl.tabular.mask_classifier import MaskClassifier

OPSET, IR_VERSION = 17, 8  # of 2022, for the runtimes on older devices
FLOAT, INT64 = TensorProto.FLOAT, TensorProto.INT64
PRODUCER = "somrl"
MAX_GEMM_FEATURES = 64  # beyond this, an identity matrix costs more than the node that it saves


class GraphBuilder:
    """Builds a graph: `op.Add(a, b)` adds a node, and returns the name of its output.

    An input is the name of an earlier output, or else a constant.
    """

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def __getattr__(self, operator: str) -> Callable[..., str]:
        def add_node(*inputs: Any, **attributes: Any) -> str:
            output = f"{operator}_{len(self.nodes)}"
            names = list(map(self.add_constant, inputs))
            self.nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add_node

    def add_constant(self, value: Any) -> str:
        """Return the name of a new constant, or `value` if it is a name already."""
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def rename_last(self, name: str) -> None:
        """Name the output of the node that was added last."""
        self.nodes[-1].output[0] = name

    def cast(self, x: str, dtype: DTypeLike) -> str:
        return self.Cast(x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def clip(self, x: Any, low: Any, high: Any) -> str:
        """Clip with bounds for each feature. ONNX's `Clip` takes only scalars."""
        return self.Min(self.Max(x, low), high)

    def apply_affine(self, rows: np.ndarray, x: str, is_diagonal: bool = False) -> str:
        """Apply rows of coefficients and an intercept to x of shape (batch, features)."""
        if is_diagonal:
            return self.Add(self.Mul(x, rows[:, 0]), rows[:, 1])
        return self.Gemm(x, rows[:, :-1].T, rows[:, -1])

    def gather_rows(self, array: np.ndarray, cells: str) -> str:
        """Gather the winners' rows (batch, maps, ...) from an array (maps, units, ...)."""
        return self.Gather(array.reshape(-1, *array.shape[2:]), cells)

    def sum_axis(self, x: str, axis: int) -> str:
        return self.ReduceSum(x, [axis], keepdims=0)

    def prune_unused_nodes(self, outputs: list[str]) -> None:
        """Remove the nodes and constants on which no output depends."""
        required = set(outputs)
        for node in reversed(self.nodes):
            if node.output[0] in required:
                required.update(node.input)
        self.nodes = [node for node in self.nodes if node.output[0] in required]
        self.constants = [constant for constant in self.constants if constant.name in required]


def is_export(path: Path) -> bool:
    try:
        return ModelProto.FromString(path.read_bytes()).producer_name == PRODUCER
    except DecodeError:
        return False


def write_model(policy: FoldedPolicy, path: Path, has_novelty: bool) -> None:
    """Write a model from `observation` and an optional `action_mask` to `action` and `novelty`.

    With a history, it also maps `history` to `next_history`: the features, the action's features
    and a 1. A row of zeros therefore starts an episode.
    """
    op, spec, search = GraphBuilder(), policy.spec, policy.search
    names, shape = spec.task.names, spec.task.action_space.shape or ()
    history = spec.task.history
    source = _add_history(op, history) if history else "observation"
    no_nan = op.Where(op.IsNaN(source), np.float32(-np.inf), source)
    features = op.cast(no_nan, policy.dtype)
    if search:
        centred = op.Sub(features, search.centre)
        if search.gates is None:
            x = op.clip(centred, *search.bounds)
            cells, prototypes = _search_levels(op, policy, search, x)
        else:
            x, cells, prototypes = _search_gates(op, policy, search, source)
        _compute_novelty(op, policy, features, prototypes)
    else:
        centred = x = ""
        cells = _find_rows(op, policy, features)
        is_invalid = op.ReduceMax(op.cast(op.IsInf(no_nan), np.float32), axes=[1])
        op.Squeeze(op.Max(op.Gather(spec.novelty_scores, cells), is_invalid), [1])
    op.rename_last("novelty")
    outputs = _apply_rules(op, policy, centred, x, cells)
    if spec.has_masks:
        outputs = _apply_mask(op, policy, outputs, features, cells)
    dtype = FLOAT if spec.choices is None or spec.choices.dtype.kind == "f" else INT64
    _decode_action(op, policy, outputs)
    op.rename_last("action")
    declared = [declare("action", dtype, ["batch", *shape])]
    declared += [declare("novelty", FLOAT, ["batch"])] * has_novelty
    feature_labels = names.features[: history.frame.size] if history else names.features
    inputs = [declare("observation", FLOAT, ["batch", len(feature_labels)])]
    if history:
        _compute_next_history(op, history, source)
        op.rename_last("next_history")
        history_shape: list[str | int] = ["batch", history.size + len(history.action_indices) + 1]
        inputs.append(declare("history", FLOAT, history_shape))
        declared.append(declare("next_history", FLOAT, history_shape))
    op.prune_unused_nodes([output.name for output in declared])

    if spec.has_masks:  # an input with an initialiser of its name is optional
        default = np.zeros((0, spec.table.shape[2]), bool)
        inputs.append(declare("action_mask", TensorProto.BOOL, ["mask_batch", default.shape[1]]))
        op.constants.append(numpy_helper.from_array(default, "action_mask"))
    model = helper.make_model(
        helper.make_graph(op.nodes, "policy", inputs, declared, op.constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name=PRODUCER,
        doc_string=spec.wrapper_notice,
    )
    labels: dict[str, Any] = {
        "features": feature_labels,
        "actions": names.actions,
        "choices": names.action_names,
    }
    helper.set_model_props(model, {key: json.dumps([*map(str, labels[key])]) for key in labels})
    write_atomically(path, model.SerializeToString())


def _add_history(op: GraphBuilder, history: HistoryLayout) -> str:
    """Return `history.compute_features` of the inputs `observation` and `history`."""
    frame_size, size = history.frame.size, history.size
    previous = op.Gather("history", np.arange(frame_size), axis=1)
    changes = op.Where(history.is_differenced, op.Sub("observation", previous), previous)
    action_columns = size + np.arange(len(history.action_indices))
    kept = op.Gather(
        "history", np.r_[action_columns, frame_size : size - history.block_size], axis=1
    )
    features = op.Concat("observation", changes, kept, axis=1)
    # At an episode's start, each feature is a constant or a copy of one in the observation.
    probes = np.array([np.zeros(frame_size), 1 + np.arange(frame_size)])
    constants, probed = history.compute_features(probes, None)
    is_copy, columns = probed != constants, (probed - constants - 1).clip(0).astype(np.int64)
    initial = op.Where(is_copy, op.Gather("observation", columns, axis=1), np.float32(constants))
    is_started = op.Greater(op.Gather("history", [action_columns[-1] + 1], axis=1), np.float32(0))
    return op.Where(is_started, features, initial)


def _compute_next_history(op: GraphBuilder, history: HistoryLayout, features: str) -> str:
    action = op.Reshape(op.cast("action", np.float32), [-1, len(history.initial_action)])
    if history.action_categories is not None:
        values = op.Gather(action, history.action_indices, axis=1)
        action = op.cast(op.Equal(values, np.float32(history.action_categories)), np.float32)
    return op.Pad(op.Concat(features, action, axis=1), [0, 0, 0, 1], np.float32(1))


def _find_rows(op: GraphBuilder, policy: FoldedPolicy, features: str) -> str:
    """Return the index (batch, 1) of a discrete observation."""
    one_hot = op.cast(op.Greater(features, policy.dtype(0.5)), float)
    row = op.MatMul(one_hot, policy.spec.row_offsets[:, None].astype(float))
    return op.cast(op.Min(row, policy.spec.task.unit_count - 1.0), np.int64)


def _search_gates(
    op: GraphBuilder, policy: FoldedPolicy, search: FoldedSearch, features: str
) -> tuple[str, str, str]:
    """Return x, whose lower bounds must be 0, the winner (batch, 1) and its prototype."""
    assert search.gates is not None and policy.novelty
    if (size := len(search.centre)) <= MAX_GEMM_FEATURES:  # runtimes fuse Gemm and a rectifier
        centred = op.Gemm(features, np.eye(size, dtype=np.float32), -search.centre)
    else:
        centred = op.Sub(features, search.centre)
    x = op.Min(op.ThresholdedRelu(centred, alpha=0.0), search.bounds[1:])  # NaN gives 0
    cells = op.ArgMax(op.apply_affine(np.pad(search.gates, [(1, 0), (0, 0)]), x), axis=1)
    return x, cells, op.GatherND(policy.novelty.prototypes, cells)


def _search_levels(
    op: GraphBuilder, policy: FoldedPolicy, search: FoldedSearch, x: str
) -> tuple[str, str]:
    """Return the winners (batch, maps), as indices across all maps, and their mean prototype."""
    assert search.transform is not None and policy.novelty and policy.novelty.inverse is not None
    z = op.cast(op.apply_affine(search.transform, x, search.is_diagonal), np.float32)
    cells, sums = op.add_constant(np.arange(len(policy.rules))), []
    for depth, (columns, weights, metric) in enumerate(search.levels):
        unit_count, nets = weights.shape[3], weights.reshape(-1, *weights.shape[2:])
        name = op.add_constant(nets)
        inputs = op.Unsqueeze(op.Gather(z, columns, axis=1), [1, 3])
        delta = op.Sub(inputs, op.Gather(name, cells) if depth else name)
        distances = op.sum_axis(op.Mul(op.Mul(delta, metric[:, :, None]), delta), 2)
        cells = op.Add(op.Mul(cells, unit_count), op.ArgMin(distances, axis=2, keepdims=0))
        vectors = op.Reshape(op.Transpose(name, perm=[0, 2, 1]), [-1, len(columns)])
        sums.append(op.sum_axis(op.cast(op.Gather(vectors, cells), policy.dtype), 1))
    order = np.concatenate([level.columns for level in search.levels]).argsort()
    total = op.Gather(op.Concat(*sums, axis=1), order, axis=1)
    prototypes = op.apply_affine(policy.novelty.inverse, total, search.is_diagonal)
    return cells, op.clip(prototypes, *policy.novelty.known_ranges[0])


def _compute_novelty(op: GraphBuilder, policy: FoldedPolicy, features: str, prototypes: str) -> str:
    assert policy.novelty and policy.spec.novelty
    centred = op.Sub(features, policy.novelty.midpoints)
    if len(ranges := policy.novelty.known_ranges) == 1:
        distances = op.Abs(op.Sub(centred, prototypes))
    else:
        excesses = op.Abs(op.Sub(centred, op.clip(centred, *ranges.swapaxes(0, 1)[:, :, None])))
        inside = op.Abs(op.Sub(op.clip(centred, *ranges[0]), prototypes))
        distances = op.Add(inside, op.ReduceMin(excesses, axes=[0], keepdims=0))
    max_distance = op.ReduceMax(op.Mul(distances, policy.novelty.gains), axes=[1])
    is_above = op.Less(policy.spec.novelty.quantiles.astype(policy.dtype), max_distance)
    return op.ReduceMean(op.cast(is_above, np.float32), axes=[1], keepdims=0)


def _apply_rules(op: GraphBuilder, policy: FoldedPolicy, centred: str, x: str, cells: str) -> str:
    """Return the outputs, with shape (batch, choices or action dimensions)."""
    rules = policy.rules
    if policy.omits_first_choice:
        rules = np.pad(rules, [(0, 0), (0, 0), (1, 0), (0, 0)])
    map_count, unit_count, output_count = rules.shape[:3]
    if not policy.spec.slopes:
        if map_count == 1:
            return op.GatherND(rules[0], cells)
        return op.sum_axis(op.gather_rows(rules, cells), 1)
    if map_count == 1 and policy.rule_bounds is None:  # every unit's rule, and then the winner's
        outputs = op.apply_affine(rules[0].swapaxes(0, 1).reshape(-1, rules.shape[3]), x)
        if output_count > 1:
            cells = op.Add(cells, np.arange(output_count) * unit_count)
        return op.GatherElements(outputs, cells, axis=1) if unit_count > 1 else outputs
    if policy.rule_bounds is None:
        x = op.Unsqueeze(x, [1])
    else:
        bounds = (op.gather_rows(policy.rule_bounds[:, :, side], cells) for side in range(2))
        x = op.clip(op.Unsqueeze(centred, [1]), *bounds)
    terms = op.Mul(op.gather_rows(rules[..., :-1], cells), op.Unsqueeze(x, [2]))
    return op.sum_axis(op.Add(op.sum_axis(terms, 3), op.gather_rows(rules[..., -1], cells)), 1)


def _predict_masked_rates(op: GraphBuilder, classifier: MaskClassifier, x: str) -> str:
    inputs = op.clip(x, *np.array([-FLOAT32_MAX, FLOAT32_MAX], classifier.thresholds.dtype))
    if classifier.projections.size:
        centred = op.Sub(inputs, classifier.centre)
        terms = op.Concat(centred, op.Mul(centred, centred), axis=1)
        inputs = op.Concat(inputs, op.MatMul(terms, classifier.projections), axis=1)
    indices = op.add_constant(classifier.input_indices)
    thresholds = op.add_constant(classifier.thresholds)
    children = op.add_constant(classifier.children.ravel())
    nodes = op.Expand(classifier.roots, op.Concat(op.Shape(x, end=1), [1], axis=0))
    for _ in range(classifier.depth):
        positions = op.Unsqueeze(op.Gather(indices, nodes), [2])
        values = op.GatherND(inputs, positions, batch_dims=1)
        is_above = op.Cast(op.Greater(values, op.Gather(thresholds, nodes)), to=INT64)
        nodes = op.Gather(children, op.Add(op.Mul(nodes, 2), is_above))
    return op.Gather(classifier.masked_rates, nodes)


def _apply_mask(
    op: GraphBuilder, policy: FoldedPolicy, outputs: str, features: str, cells: str
) -> str:
    if policy.mask_classifier:
        predicted = _predict_masked_rates(op, policy.mask_classifier, features)
    else:
        assert policy.spec.masked is not None
        predicted = op.GatherND(policy.spec.masked[0], cells)
    # The default action_mask has no rows, so that the predicted ones come first.
    given_rates = op.Sub(np.float32(1), op.Cast("action_mask", to=FLOAT))
    rates = op.Slice(op.Concat(given_rates, predicted, axis=0), [0], op.Shape(features, end=1))
    return op.Where(op.Equal(rates, op.ReduceMin(rates, axes=[1])), outputs, policy.dtype(-np.inf))


def _decode_action(op: GraphBuilder, policy: FoldedPolicy, outputs: str) -> str:
    space, choices = policy.spec.task.action_space, policy.spec.choices
    if choices is not None:
        best = op.ArgMax(outputs, axis=1, keepdims=0)
        if policy.is_index_action and choices.ndim == 1 and choices.dtype.kind != "f":
            return best
        return op.Gather(
            choices.astype(np.float32 if choices.dtype.kind == "f" else np.int64), best
        )
    low, high = get_box_bounds(space).astype(policy.dtype)
    is_uniform = not (np.ptp(low) or np.ptp(high))
    action = op.Clip(outputs, low[0], high[0]) if is_uniform else op.clip(outputs, low, high)
    action = op.Round(action) if is_integer_box(space) else action
    action = action if policy.dtype is np.float32 else op.cast(action, np.float32)
    return action if space.shape == low.shape else op.Reshape(action, [-1, *(space.shape or ())])
