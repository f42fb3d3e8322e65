"""Wrap ``onnx_chainer``'s export: our converters, free sizes, and a strict check at the end."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import chainer
import onnx
import onnx.version_converter
from chainer.functions.util.forget import Forget
from onnx_chainer import onnx_helper

from chainer_deconv.core.errors import ArgumentError
from chainer_deconv.core.integers import Shape
from chainer_deconv.core.replacing import replace
from chainer_deconv.exporting import arrays, conversion, free_sizes, values, weights, windows  # noqa: F401
from chainer_deconv.exporting.builder import CONVERTERS
from chainer_deconv.exporting.free_sizes import Sample
from chainer_deconv.exporting.survey import CUT_OFF, Surveyor
from chainer_deconv.tracing.trace import Origin, Untraceable


def install(export: ModuleType) -> None:
    table = export.mapping.converters
    for kind, convert in CONVERTERS.items():
        table[kind] = functools.partial(convert, table.get(kind))
    replace(export, "export", _without_warning)
    replace(export, "_export", functools.partial(_export, export))
    replace(export, "Graph._build_computational_graph", _order_nodes)
    replace(export, "Graph.create_node", _convert)


def _without_warning(stock: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
    """The only effect of this argument is to call the documented call deprecated."""
    return stock(
        **inspect.signature(stock).bind(*arguments, **named).arguments | {"no_testcase": True}
    )


def _order_nodes(stock: Callable[..., Any], graph: Any, outputs: Any) -> Any:
    record = conversion.current()
    record.context, record.results = graph.context, [*outputs]
    record.connect_indices()
    return stock(graph, outputs)


def _convert(stock: Callable[..., Any], graph: Any, kind: str, node: Any, *names: list[str]) -> Any:
    record = conversion.current()
    origin = Origin(kind, record.lines.get(getattr(node, "node", node), ""))
    record.origins[onnx_helper.get_func_name()] = origin
    variables = [*node.inputs, *(each() for each in node.outputs)]
    pairs = zip([*names[0], *names[1]], variables, strict=True)
    record.shapes |= {name: each.shape for name, each in pairs if each is not None}
    try:
        return stock(graph, kind, node, *names)
    except (ValueError, RuntimeError) as error:
        error.args = (f"the model cannot be exported, because of {kind} at {origin.line}: {error}",)
        raise


def _export(module: Any, stock: Callable[..., Any], *given: Any) -> Any:
    asked = inspect.signature(stock).bind(*given).arguments
    args, declared, opset = asked["args"], asked["input_shapes"], asked["opset_version"]
    declared = None if declared is None else module.format_customized_shapes(args, declared)
    # A user's converters write nodes of the opset that was asked for.
    is_later = (opset or 0) > module.MAXIMUM_OPSET_VERSION and not asked["external_converters"]
    if is_later and opset > (newest := onnx.defs.onnx_opset_version()):
        raise ArgumentError(f"opset_version={opset}: must be at most {newest}, for this onnx")
    fixed = {"filename": None, "export_params": True, "opset_version": None if is_later else opset}
    surveyor = Surveyor(asked["model"], args, chainer.config.train)

    def run(record: conversion.Conversion, **changes: Any) -> Any:
        token, undo = conversion.active.set(record), replace(Forget, "apply", _remember)
        try:
            with record, weights.Names() as names:
                found = stock(**asked | fixed | changes)
        finally:
            conversion.active.reset(token)
            undo()
        return found, names

    def sample_at(shapes: list[Shape]) -> Sample:
        changes = {
            "args": surveyor.resized(shapes),
            "input_shapes": None,
            "return_named_inout": False,
        }
        return Sample.of(run(own := conversion.Conversion(record.varying), **changes)[0].graph, own)

    try:
        with weights.normalized_once():
            needed = surveyor.check()
    except Untraceable as error:
        raise error.told("exported", error.cure) from None
    try:
        with weights.normalized_once(), free_sizes.every_node(declared is not None):
            survey = None if declared is None else surveyor.survey(declared)
            result, names = run(record := conversion.Conversion(survey and survey.varying))
            model = result[0] if asked["return_named_inout"] else result
            if survey:
                chosen = free_sizes.telling_sizes(survey)
                others = [sample_at(survey.shapes[each]) for each in chosen[1:]]
                free_sizes.follow(
                    model.graph, [Sample.of(model.graph, record), *others], survey, chosen
                )
                model.CopyFrom(_inferred(model))
    except Untraceable as error:
        cure = "Fix that size, or, below opset 11, raise opset_version"
        raise error.told("exported with these input_shapes", cure) from None
    _order_results(model.graph, [*map(record.context.get_name, record.results)], surveyor.firsts)
    _check_nothing_is_lost(needed, record)
    if asked["export_params"]:
        weights.keep_inside(model.graph)
        names.rename(model.graph, record.context)
    _finish(model, opset if is_later else None, asked)
    _save(model, asked["filename"], asked["save_text"])
    return result


def _remember(stock: Callable[..., Any], node: Forget, inputs: Any) -> Any:
    """What ``forget`` runs must be in the graph."""
    if not conversion.active.get(None):
        return stock(node, inputs)
    return found if isinstance(found := node.func(*inputs), tuple) else (found,)


def _check_nothing_is_lost(needed: Iterable[Origin], record: conversion.Conversion) -> None:
    lines = {each.line for each in record.origins.values()}
    if lost := sorted(each for each in needed if each.line not in lines):
        raise Untraceable(CUT_OFF, lost[0]).told(
            "exported",
            "Leave the graph whole: call neither unchain() nor no_backprop_mode() on the way",
        )


def _finish(model: Any, later_opset: int | None, asked: Mapping[str, Any]) -> None:
    if later_opset:
        model.CopyFrom(onnx.version_converter.convert_version(model, later_opset))
        model.ir_version = max(
            model.ir_version, onnx.helper.find_min_ir_version_for(model.opset_import, True)
        )
    if not asked["export_params"]:
        del model.graph.initializer[:]
    if model.opset_import[0].version < 9:
        _cast_constants(model.graph)
    if not asked["external_converters"]:
        onnx.checker.check_model(model, full_check=True)


def _order_results(graph: Any, names: list[str], firsts: list[int]) -> None:
    """Chainer sorts them by their making, and drops any that comes twice."""
    graph.output.sort(key=lambda each: names.index(each.name))
    for place, first in enumerate(firsts):
        if first != place:
            graph.output.insert(place, original := graph.output[first])
            graph.output[place].name = name = f"{original.name}_as_{place}"
            graph.node.append(onnx.helper.make_node("Identity", [original.name], [name]))


def _inferred(model: Any) -> Any:
    """The sizes that Chainer's export inferred came from the constants that are now formulas."""
    del model.graph.value_info[:]
    for output in model.graph.output:
        for size in output.type.tensor_type.shape.dim:
            size.Clear()
    return onnx.shape_inference.infer_shapes(model)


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
