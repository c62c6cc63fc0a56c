"""A saved state as JSON text, with its long arrays as base64.

As decimals, floats take several times as long to write and to read.
"""

import json
from base64 import b64decode, b64encode
from typing import Any

import numpy as np

_SHORT = 64  # Values. Up to this many stay readable.


def to_text(state: dict[str, Any]) -> str:
    return json.dumps(_packed(state))


def from_text(text: bytes) -> dict[str, Any]:
    return json.loads(text, object_hook=_unpacked)


def _packed(value: Any) -> Any:
    if type(value) is list:
        return [_packed(each) if type(each) in (list, dict) else each for each in value]
    if value.get("dtype") == "float64" and len(value.get("array", ())) > _SHORT:
        return {
            "float64": b64encode(np.array(value["array"], "<f8").tobytes()).decode(),
            "shape": value["shape"],
        }
    return {key: _packed(each) if type(each) in (list, dict) else each for key, each in value.items()}


def _unpacked(fields: dict[str, Any]) -> dict[str, Any]:
    if fields.keys() != {"float64", "shape"}:
        return fields
    values = np.frombuffer(b64decode(fields["float64"]), "<f8")
    return {"array": values, "shape": fields["shape"], "dtype": "float64"}
