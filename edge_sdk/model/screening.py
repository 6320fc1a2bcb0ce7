"""Admits only graphs of known operators whose tensors lie in the graph itself.

The device has no onnx package, so this walks the protocol buffer, against a list of the fields allowed.
"""

from collections.abc import Iterator

from edge_sdk.errors import Refusal

# For each message of onnx.proto: field number to the message within, or None for what needs no look.
_ALLOWED: dict[str, dict[int, str | None]] = {
    "model": {1: None, 2: None, 3: None, 5: None, 6: None, 7: "graph", 8: None, 14: None},
    "graph": {1: "node", 2: None, 5: "tensor", 10: None, 11: None, 12: None, 13: None},
    "node": {1: None, 2: None, 3: None, 4: None, 5: "attribute", 6: None, 7: None},
    "attribute": {**dict.fromkeys((1, 2, 3, 4, 7, 8, 9, 13, 20)), 5: "tensor", 6: "graph"},
    "tensor": dict.fromkeys((1, 2, 4, 5, 7, 8, 9, 12)),
}
FUSED_PRODUCT = "com.microsoft", "FusedMatMul"
"""The one operator from outside standard ONNX. The runtime makes it of standard ones in any case."""
_OPERATOR, _DOMAIN = 4, 7
_EXTERNAL_DATA = (13, 14)
_FIXED_WIDTHS = {1: 8, 5: 4}
_DEPTH = 16


def screen(graph: bytes) -> None:
    """Raise Refusal for a graph that could read a file or run an operator of unknown make."""

    def visit(kind: str, message: memoryview, depth: int) -> None:
        if depth > _DEPTH:
            raise Refusal("the model's graphs are nested too deeply")
        for number, content in _fields(message):
            if kind == "tensor" and number in _EXTERNAL_DATA:
                raise Refusal("the model refers to data in an outside file")
            if number not in _ALLOWED[kind]:
                raise Refusal(
                    f"the model uses a part of ONNX that devices do not run ({kind} field {number})"
                )
            if inner := _ALLOWED[kind][number]:
                visit(inner, content, depth + 1)
        if kind == "node":
            _check_operator(message)

    visit("model", memoryview(graph), 0)


def _check_operator(node: memoryview) -> None:
    """A field may be given twice, so every value must pass."""
    fields = list(_fields(node))
    domains, operators = (
        {bytes(content) for number, content in fields if number == wanted} for wanted in (_DOMAIN, _OPERATOR)
    )
    if any(domains) and [domains, operators] != [{name.encode()} for name in FUSED_PRODUCT]:
        raise Refusal(f"the model uses a custom operator, from {max(domains)[:64]!r}")


def _fields(message: memoryview) -> Iterator[tuple[int, memoryview]]:
    position = 0
    while position < len(message):
        key, position = _varint(message, position)
        if key & 7 == 0:
            length, position = 0, _varint(message, position)[1]
        elif key & 7 == 2:
            length, position = _varint(message, position)
        else:
            length = _FIXED_WIDTHS.get(key & 7, len(message))
        if position + length > len(message):
            raise Refusal("the model's graph is damaged")
        yield key >> 3, message[position : position + length]
        position += length


def _varint(message: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[start : start + 10]):
        value |= (byte & 127) << (7 * index)
        if byte < 128:
            return value, start + index + 1
    raise Refusal("the model's graph is damaged")
