"""The rows in a model server's request or response: KServe's V1 protocol, and the Open Inference Protocol.

Each function raises `ValueError` for a payload whose shape it cannot read.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

Row = dict[str, Any]
PAYLOAD_ID = "payload_id"
DESCRIPTIONS = (PAYLOAD_ID, "model_name", "model_version", "parameters")  # which all rows of a payload share


class ColumnsError(ValueError):
    """The config's `columns` do not fit the rows."""


def request_rows(payload: Any, columns: Sequence[str]) -> list[Row]:
    """Values that have no name are named by `columns`, or else by their place.

    >>> request_rows({"instances": [[52_000, "f"], [61_000, "m"]]}, ["income", "sex"])
    [{'income': 52000, 'sex': 'f'}, {'income': 61000, 'sex': 'm'}]
    >>> request_rows({"inputs": [{"name": "x", "shape": [1, 2], "datatype": "INT32", "data": [7, 8]}]}, [])
    [{'x': [7, 8], '0': 7, '1': 8}]
    """
    # An earlier step's outputs are inputs too.
    items = _first_of(payload, ("inputs", "instances", "outputs"))
    if _are_tensors(items):
        rows = _named_tensor_rows(items, columns)
    else:
        listed = items if isinstance(items, list) else [items]
        rows = [row for item in listed for row in _instance_rows(item, columns)]
    return _described(rows, payload)


def response_rows(payload: Any) -> list[Row]:
    """A row has each output tensor by name, or its item of `predictions`, whose own keys it has too.

    >>> response_rows({"predictions": [1, {"label": "no"}]})
    [{'predictions': 1}, {'predictions': {'label': 'no'}, 'label': 'no'}]
    """
    items = _first_of(payload, ("predictions", "outputs"))
    if _are_tensors(items):
        return _described(_transposed({tensor["name"]: _tensor_rows(tensor) for tensor in items}), payload)
    if isinstance(items, dict):
        items = _transposed(items)
    if not isinstance(items, list):
        raise ValueError("The predictions are no list.")
    rows = [{"predictions": item} | (item if isinstance(item, dict) else {}) for item in items]
    return _described(rows, payload)


def _first_of(payload: Any, keys: Sequence[str]) -> Any:
    for key in keys if isinstance(payload, dict) else ():
        if payload.get(key) is not None:
            return payload[key]
    raise ValueError(f"It has none of {keys}.")


def _described(rows: list[Row], payload: dict[str, Any]) -> list[Row]:
    """An `id` of the payload would make its rows one decision, so it is named `payload_id`."""
    renamed = payload | {PAYLOAD_ID: payload.get("id")}
    shared = {key: renamed[key] for key in DESCRIPTIONS if renamed.get(key) is not None}
    return [shared | row for row in rows] if shared else rows


def _are_tensors(items: Any) -> bool:
    if not isinstance(items, list) or not items:
        return False
    return all(isinstance(item, dict) and item.keys() >= {"name", "shape"} for item in items)


def _instance_rows(item: Any, columns: Sequence[str]) -> list[Row]:
    """As KServe's own servers do, it reads an object of lists as columns, which may hold several rows."""
    if not isinstance(item, dict):
        return [_named(item if isinstance(item, list) else [item], columns)]
    if item and all(isinstance(value, list) for value in item.values()):
        return _transposed(item)
    return [item]


def _named(values: list[Any], columns: Sequence[str]) -> Row:
    if columns and len(columns) != len(values):
        raise ColumnsError
    return dict(zip(columns or map(str, range(len(values))), values, strict=True))


def _transposed(columns: dict[str, Any]) -> list[Row]:
    if not all(isinstance(column, list) for column in columns.values()):
        raise ValueError("A column is no list.")
    return [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]


def _tensor_rows(tensor: dict[str, Any]) -> list[Any]:
    """For each step along the first dimension, its one value or a flat list of them."""
    shape = tensor["shape"]
    if not isinstance(tensor.get("data"), list):
        raise ValueError("A tensor has no data.")
    data = np.array(tensor["data"], object).ravel()  # It may be flat or nested.
    is_shape = isinstance(shape, list) and all(type(size) is int and size >= 0 for size in shape)
    if not is_shape or not isinstance(tensor["name"], str) or math.prod(shape) != len(data):
        raise ValueError("A tensor's data do not fit its shape.")
    if not len(data):
        return []
    table = data.reshape(shape[0] if shape else 1, -1)
    rows: list[Any] = (table[:, 0] if table.shape[1] == 1 else table).tolist()
    return rows


def _named_tensor_rows(tensors: list[dict[str, Any]], columns: Sequence[str]) -> list[Row]:
    """A tensor of one value a row is a column, and the values of a lone wider one are what is named.

    Senders may list tensors in any order, so the values of several wide ones are known only by their tensor.
    """
    if len(tensors) == 1 and len(columns) > 1 and tensors[0]["shape"] == [len(columns)]:
        return [_named(_tensor_rows(tensors[0]), columns)]  # one row, sent without a dimension for the batch
    if len(tensors) == len(columns) == 1:
        values = _tensor_rows(tensors[0])
        return [_named(own if isinstance(own, list) else [own], columns) for own in values]
    rows = []
    for row in _transposed({tensor["name"]: _tensor_rows(tensor) for tensor in tensors}):
        wide = [own for own in row.values() if isinstance(own, list)]
        if columns and len(wide) > 1:
            raise ColumnsError
        rows.append(row | _named(wide[0], columns) if len(wide) == 1 else row)
    return rows
