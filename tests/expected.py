"""Values in the form of the expected.json files under data/."""

import hashlib
import json
import math

from helpers import DATA, plain


def load(folder):
    return json.loads((DATA / folder / "expected.json").read_text())


def as_json(value):
    value = plain(value)
    if isinstance(value, bytes):
        if len(value) <= 64:
            return {"hex": value.hex()}
        return {"sha256": hashlib.sha256(value).hexdigest(), "size": len(value)}
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, dict):
        return {key: as_json(part) for key, part in value.items()}
    if isinstance(value, list):
        return list(map(as_json, value))
    return value.isoformat() if hasattr(value, "isoformat") else value
