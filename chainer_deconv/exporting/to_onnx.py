"""Wrap ``onnx_chainer``'s export: our converters, free sizes, and a strict check at the end."""

import functools
import inspect
import os
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import chainer
import numpy as np
import onnx
from onnx_chainer import onnx_helper

from chainer_deconv.core.integers import Shape
from chainer_deconv.core.replacing import replace
from chainer_deconv.exporting import arrays, free_sizes, recording, values, windows  # noqa: F401
from chainer_deconv.exporting.builder import CONVERTERS
from chainer_deconv.exporting.free_sizes import Sample
from chainer_deconv.graph.checks import array_of


def install(export: ModuleType) -> None:
    table = export.mapping.converters
    for kind, convert in CONVERTERS.items():
        table[kind] = functools.partial(convert, table.get(kind))
    replace(export, "_export", functools.partial(_export, export.format_customized_shapes))
    replace(export, "Graph._build_computational_graph", _order_nodes)
    replace(export, "Graph.create_node", _convert)


def _order_nodes(stock: Callable[..., Any], graph: Any, outputs: Any) -> Any:
    recording.current().connect_indices()
    return stock(graph, outputs)


def _convert(stock: Callable[..., Any], graph: Any, kind: str, node: Any, *names: list[str]) -> Any:
    record = recording.current()
    origin = f"{kind} at {record.lines.get(getattr(node, 'node', node))}"
    record.origins[onnx_helper.get_func_name()] = origin
    variables = [*node.inputs, *(each() for each in node.outputs)]
    pairs = zip([*names[0], *names[1]], variables, strict=True)
    record.shapes |= {name: each.shape for name, each in pairs if each is not None}
    try:
        return stock(graph, kind, node, *names)
    except (ValueError, RuntimeError) as error:
        error.args = (f"the model cannot be exported, because of {origin}: {error}",)
        raise


def _export(parse_shapes: Callable[..., Any], stock: Callable[..., Any], *given: Any) -> Any:
    asked = inspect.signature(stock).bind(*given).arguments
    args, declared = asked["args"], asked["input_shapes"]
    declared = None if declared is None else parse_shapes(args, declared)
    random_state = np.random.get_state()

    def run(record: recording.Recording, **changes: Any) -> Any:
        np.random.set_state(random_state)  # Noise must not pass for an effect of the size.
        token = recording.active.set(record)
        try:
            with record:
                return stock(**asked | {"filename": None, "export_params": True} | changes)
        finally:
            recording.active.reset(token)

    def sample_at(shapes: list[Shape]) -> Sample | None:
        record = recording.Recording(has_free_sizes=True)
        try:
            other = run(
                record, args=_resized(args, shapes), input_shapes=None, return_named_inout=False
            )
        except Exception:
            if record.origins:  # The model took these sizes, and a converter did not.
                raise
            return None
        return Sample.of(other.graph, record)

    result = run(record := recording.Recording(has_free_sizes=declared is not None))
    model = result[0] if asked["return_named_inout"] else result
    if declared is not None:
        shapes = [each.shape for each in _flat(args)]
        others = free_sizes.other_samples(shapes, declared, sample_at)
        free_sizes.follow(model.graph, [Sample.of(model.graph, record), *others])
        model.CopyFrom(_inferred(model))
    if asked["export_params"]:
        _keep_weights_inside(model.graph)
    else:
        del model.graph.initializer[:]
    if model.opset_import[0].version < 9:
        _cast_constants(model.graph)
    if not asked["external_converters"]:
        onnx.checker.check_model(model, full_check=True)
    _save(model, asked["filename"], asked["save_text"])
    return result


def _flat(args: Any) -> list[Any]:
    if isinstance(args, dict):
        return list(args.values())
    return list(args) if isinstance(args, list | tuple) else [args]


def _resized(args: Any, shapes: list[Shape]) -> Any:
    """The examples, repeated or cut, so that labels stay valid."""
    examples = [array_of(each) for each in _flat(args)]
    found = [
        chainer.backend.get_array_module(example).resize(example, shape)
        for example, shape in zip(examples, shapes, strict=True)
    ]
    if isinstance(args, dict):
        return dict(zip(args, found, strict=True))
    return found if isinstance(args, list | tuple) else found[0]


def _inferred(model: Any) -> Any:
    """The sizes that Chainer's export inferred came from the constants that are now formulas."""
    del model.graph.value_info[:]
    for output in model.graph.output:
        for size in output.type.tensor_type.shape.dim:
            size.Clear()
    return onnx.shape_inference.infer_shapes(model)


def _keep_weights_inside(graph: Any) -> None:
    """A runtime may not fold a weight that is also an input, and warns of one that is unused."""
    weights = {each.name for each in graph.initializer}
    unused = weights - {name for node in graph.node for name in node.input}
    unused -= {each.name for each in graph.output}
    for items, gone in (graph.input, weights), (graph.initializer, unused):
        for index in reversed(range(len(items))):
            if items[index].name in gone:
                del items[index]


def _cast_constants(graph: Any) -> None:
    """Old opsets have no Constant of integers."""
    for index in reversed(range(len(graph.node))):
        if (node := graph.node[index]).op_type == "Constant":
            tensor, (name,) = node.attribute[0].t, node.output
            if (array := onnx.numpy_helper.to_array(tensor)).dtype.kind != "f":
                node.output[0] = f"{name}_float64"
                cast = onnx.helper.make_node("Cast", node.output, [name], to=tensor.data_type)
                tensor.CopyFrom(onnx.numpy_helper.from_array(array.astype("d")))
                graph.node.insert(index + 1, cast)


def _save(model: Any, file: Any, save_text: bool) -> None:
    if isinstance(file, str | os.PathLike):
        Path(file).write_bytes(model.SerializeToString())
        if save_text:
            Path(f"{file}.txt").write_text(str(model))
    elif hasattr(file, "write"):
        file.write(model.SerializeToString())
