"""A result's polynomials and their settings as bytes: a CRC-32, and then MessagePack."""

import zlib
from fractions import Fraction
from typing import Any

import numpy as np
from msgspec import Struct, msgpack
from msgspec.structs import replace

from taylorfit.expression.tree import Expression, walk
from taylorfit.study.result import FitBlock, FitSettings, Result, decode_array, encode_array

_CHECKSUM_BYTES = 4


class _Content(Struct):
    blocks: list[FitBlock]
    settings: FitSettings


def encode_fits(blocks: list[FitBlock], settings: FitSettings) -> list[bytes]:
    body = msgpack.encode(_Content(blocks, settings), enc_hook=_encode)
    return [_checksum(body), body]


def with_fits(result: Result, content: bytes) -> Result:
    """The result with what `encode_fits` wrote. Raises ValueError or msgspec.DecodeError for anything else."""
    checksum, body = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
    # A changed byte inside an array would otherwise read as another number.
    if checksum != _checksum(body):
        raise ValueError("its checksum is wrong")
    found = msgpack.decode(body, type=_Content, dec_hook=_decode)
    return replace(result, blocks=found.blocks, settings=found.settings)


def _checksum(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(_CHECKSUM_BYTES)


def _encode(value: np.ndarray | np.generic | Fraction | Expression) -> Any:
    if isinstance(value, Expression):
        # Each node after its arguments, which it names by their places. Text would not keep every variable's name.
        places = {node: place for place, node in enumerate(walk(value))}
        return [(node.op, [places[arg] for arg in node.args], node.value) for node in places]
    if isinstance(value, Fraction):
        # MessagePack's integers end at 64 bits, and Python's decimal text at 4,300 digits.
        return hex(value.numerator), hex(value.denominator)
    return encode_array(value) if isinstance(value, np.ndarray) else value.item()


def _decode(kind: type, parts: Any) -> np.ndarray | Expression:
    if kind is not Expression:
        return decode_array(kind, parts)
    nodes: list[Expression] = []
    for op, places, value in parts:
        if op == "number":
            value = Fraction(int(value[0], 16), int(value[1], 16))
        nodes.append(Expression(op, tuple(nodes[place] for place in places), value))
    return nodes[-1]
