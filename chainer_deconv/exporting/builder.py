"""Write the ONNX nodes for one of Chainer's, at any of the opsets 7 to 11."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from onnx import helper, numpy_helper
from onnx_chainer.onnx_helper import GraphBuilder

from chainer_deconv.exporting import conversion

END = np.iinfo(np.int64).max  # of a slice

Ints = Sequence[int]
# It takes a builder, Chainer's node and its inputs' names, and gives its result's name, or several.
Converter = Callable[..., str | list[str]]

CONVERTERS: dict[str, Callable[..., Any]] = {}  # by the name of the node's class


class Builder:
    def __init__(self, request: Any) -> None:
        self.opset: int = request.opset_version
        self.shape, self.dtype = request.func.inputs[0].shape, request.func.inputs[0].dtype
        self.conversion = conversion.current()
        self.graph = GraphBuilder()

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """An input is a name, an array, a list of sizes, or a number of the node's dtype."""
        return str(self.graph.op(kind, [self._name(each) for each in inputs], **attributes))

    def require(self, opset: int, what: str) -> None:
        if self.opset < opset:
            raise ValueError(f"opset_version is {self.opset}: {what} needs {opset} or more")

    def cast(self, x: str, dtype: Any) -> str:
        return self.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def slice(self, x: str, axes: Ints, starts: Ints, ends: Ints, steps: Ints = ()) -> str:
        if any(step != 1 for step in steps):
            self.require(10, "a slice with a step")
            return self.op("Slice", x, *map(list, (starts, ends, axes, steps)))
        if self.opset < 10:
            return self.op("Slice", x, starts=starts, ends=ends, axes=axes)
        return self.op("Slice", x, *map(list, (starts, ends, axes)))

    def pad(self, x: str, befores: Ints, afters: Ints, value: float = 0, **mode: str) -> str:
        """The pads are those of the last axes."""
        others = [0] * (len(self.shape) - len(befores))
        pads = [*others, *befores, *others, *afters]
        if self.opset < 11:
            return self.op("Pad", x, pads=pads, value=float(value), **mode)
        return self.op("Pad", x, pads, value, **mode)

    def enlarge(self, x: str, factors: Ints) -> str:
        """Repeat each pixel."""
        scales = np.array(factors, "f")
        if self.opset < 9:
            return self.op("Upsample", x, scales=scales.tolist())
        if self.opset < 11:
            return self.op("Upsample" if self.opset == 9 else "Resize", x, scales)
        rounding = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self.op("Resize", x, np.zeros(0, "f"), scales, **rounding)

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        dtype = np.int64 if isinstance(value, list) else self.dtype
        array = value if isinstance(value, np.ndarray) else np.array(value, dtype)
        return self.op("Constant", value=numpy_helper.from_array(array))


def converts(*kinds: str, when: Callable[[Any], object] = bool) -> Callable[[Converter], Converter]:
    """Take over from Chainer's own converter, for the requests that satisfy `when`."""

    def register(write: Converter) -> Converter:
        def convert(stock: Any, request: Any) -> Any:
            if not when(request):
                return stock(request)
            builder = Builder(request)
            results = write(builder, request.func, *request.input_names)
            if [results] == [node.output[0] for node in builder.graph.nodes()[-1:]]:
                return builder.graph.nodes(request.output_names)
            results = [results] if isinstance(results, str) else results
            for result, name in zip(results, request.output_names, strict=True):
                builder.graph.op_output_named("Identity", [result], [name])
            return builder.graph.nodes()

        CONVERTERS.update(dict.fromkeys(kinds, convert))
        return write

    return register
