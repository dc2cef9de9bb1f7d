"""Write an ONNX graph as one writes numpy: each operation on a `Tensor` adds a node."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from rvfldl_dask._errors import InputError
from rvfldl_dask._version import __version__

# The oldest that can trim text.
_OPSETS, _IR_VERSION = {"": 20, "ai.onnx.ml": 3}, 9
_MOST_BYTES = 2**31 - 2**24  # protobuf's limit, less room for the nodes

Shape = Sequence[int | str]


def _described(name: str, dtype: np.dtype[Any], shape: Shape | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def _binary(kind: str, result: DTypeLike | None = None) -> Callable[["Tensor", Any], "Tensor"]:
    return lambda self, other: self.op(kind, self.like(other), dtype=result)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Arrays and numbers that meet it in arithmetic become constants of its dtype."""

    graph: "Graph"
    name: str
    dtype: np.dtype[Any]

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __matmul__, maximum, minimum = map(_binary, ("MatMul", "Max", "Min"))
    __gt__, __ge__, equals = (_binary(kind, bool) for kind in ("Greater", "GreaterOrEqual", "Equal"))

    def op(self, kind: str, *others: Any, dtype: DTypeLike | None = None, **attributes: Any) -> "Tensor":
        """The result of an operator whose first input this is."""
        return self.graph.node(kind, [self, *others], [dtype or self.dtype], **attributes)[0]

    def like(self, value: Any) -> "Tensor":
        return value if isinstance(value, Tensor) else self.graph.constant(value, self.dtype)

    def astype(self, dtype: DTypeLike) -> "Tensor":
        to = np.dtype(dtype)
        return self if to == self.dtype else self.op("Cast", dtype=to, to=helper.np_dtype_to_tensor_dtype(to))

    def take(self, places: Any, axis: int = 0) -> "Tensor":
        return self.op("Gather", places, axis=axis)

    def slice(self, start: int, stop: int, axis: int = 1) -> "Tensor":
        return self.op("Slice", [start], [stop], [axis])

    def reshape(self, *shape: int) -> "Tensor":
        return self.op("Reshape", shape)

    def sum(self, axis: int = 1) -> "Tensor":
        """The axis stays, with length 1."""
        return self.op("ReduceSum", [axis])

    def squared_norms(self) -> "Tensor":
        return self.op("ReduceSumSquare", [1])

    def argmax(self) -> "Tensor":
        return self.op("ArgMax", dtype=np.int64, axis=1, keepdims=0)

    def clip(self, low: Any, high: Any) -> "Tensor":
        if np.ndim(low) == np.ndim(high) == 0:
            return self.op("Clip", self.like(low), self.like(high))
        return self.maximum(low).minimum(high)

    def isnan(self) -> "Tensor":
        return self.op("IsNaN", dtype=bool)

    def filled(self, values: Any) -> "Tensor":
        """With `values` in place of NaN."""
        return self.isnan().op("Where", self.like(values), self, dtype=self.dtype)

    def mod(self, period: Any) -> "Tensor":
        """Never negative, as in Python."""
        return self - (self / period).op("Floor") * period

    def arcsinh(self) -> "Tensor":
        """onnxruntime's own takes no float64."""
        size = self.op("Abs").minimum(1e150)
        return (size + (size * size + 1).op("Sqrt")).op("Log") * self.op("Sign")

    def unit_rows(self) -> "Tensor":
        """A row of zeros stays as it is."""
        return self / self.squared_norms().op("Sqrt").maximum(np.finfo(self.dtype).tiny)


def join(parts: Sequence[Tensor], axis: int = 1) -> Tensor:
    return parts[0].op("Concat", *parts[1:], axis=axis) if len(parts) > 1 else parts[0]


class Graph:
    """Gathers inputs, constants and nodes."""

    def __init__(self) -> None:
        self._inputs: list[ValueInfoProto] = []
        self._constants: dict[str, TensorProto] = {}
        self._used: set[str] = set()  # onnxruntime warns of a constant that is not
        self._nodes: list[NodeProto] = []
        self._numbers, self._bytes, self._opsets = count(), 0, dict(_OPSETS)

    def _new(self, dtype: DTypeLike) -> Tensor:
        return Tensor(self, f"rvfldl_{next(self._numbers)}_", np.dtype(dtype))

    def input(self, name: str, dtype: DTypeLike, shape: Shape) -> Tensor:
        self._inputs.append(_described(name, np.dtype(dtype), shape))
        return Tensor(self, name, np.dtype(dtype))

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> Tensor:
        with np.errstate(over="ignore"):
            array = np.asarray(value, dtype)
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise InputError(
                "the model cannot be exported: it is larger than the 2 GB that an ONNX file holds"
            )
        tensor = self._new(array.dtype)
        self._constants[tensor.name] = numpy_helper.from_array(array, tensor.name)
        return tensor

    def node(
        self, kind: str, inputs: Sequence[Any], dtypes: Sequence[DTypeLike], **attributes: Any
    ) -> list[Tensor]:
        """Add a node with an output for each of `dtypes`. Inputs that are not tensors become constants."""
        names = [(own if isinstance(own, Tensor) else self.constant(own)).name for own in inputs]
        self._used.update(names)
        self._opsets.setdefault(attributes.get("domain", ""), 1)  # onnxruntime's own operators, for texts
        outputs = [self._new(dtype) for dtype in dtypes]
        label = outputs[0].name  # some optimisers of onnxruntime fail on nodes without a name
        self._nodes.append(helper.make_node(kind, names, [own.name for own in outputs], label, **attributes))
        return outputs

    def _body(
        self, function: Callable[..., Sequence[Tensor]], inputs: Sequence[tuple[DTypeLike, Shape | None]]
    ) -> Any:
        arguments, outer, self._nodes = [self._new(dtype) for dtype, _ in inputs], self._nodes, []
        results = [own.op("Identity") for own in function(*arguments)]
        nodes, self._nodes = self._nodes, outer
        return helper.make_graph(
            nodes,
            "body",
            [
                _described(own.name, own.dtype, shape)
                for own, (_, shape) in zip(arguments, inputs, strict=True)
            ],
            [_described(own.name, own.dtype) for own in results],
        )

    def map_rows(self, function: Callable[[Tensor], Tensor], rows: Tensor) -> Tensor:
        """Stack the results for each row alone, which are of the rows' dtype."""
        body = self._body(lambda row: [function(row)], [(rows.dtype, None)])
        return rows.op("Scan", body=body, num_scan_inputs=1)

    def reduce(self, function: Callable[[Tensor, Tensor], Tensor], items: Tensor, value: Tensor) -> Tensor:
        """Set value = function(value, item) for each item of a vector."""
        body = self._body(
            lambda step, going, so_far: [going, function(so_far, items.take(step))],
            [(np.int64, ()), (bool, ()), (value.dtype, None)],
        )
        return items.op("Size", dtype=np.int64).op("Loop", True, value, dtype=value.dtype, body=body)

    def model(self, outputs: Mapping[str, tuple[Tensor, Shape]], metadata: Mapping[str, str]) -> ModelProto:
        named = [helper.make_node("Identity", [tensor.name], [name]) for name, (tensor, _) in outputs.items()]
        described = [_described(name, tensor.dtype, shape) for name, (tensor, shape) in outputs.items()]
        constants = [own for name, own in self._constants.items() if name in self._used]
        model = helper.make_model(
            helper.make_graph([*self._nodes, *named], "model", self._inputs, described, constants),
            opset_imports=[helper.make_opsetid(*opset) for opset in self._opsets.items()],
            ir_version=_IR_VERSION,
            producer_name="rvfldl-dask",
            producer_version=__version__,
        )
        helper.set_model_props(model, dict(metadata))
        return model
