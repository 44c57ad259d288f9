"""The `features.json` of older TFDS versions, where a feature is a "type" and its "content".

The content is first a plain dict, and from TFDS 4.5 a protobuf message, as a dict or as JSON text.
A class without a message is kept inside one as JSON text, under "jsonFeature".
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from asyncdata._base.errors import DataLossError

# The present form's key, by the name of a class or of a message.
_KEYS = {
    name: key
    for key, names in {
        "featuresDict": "FeaturesDict",
        "sequence": "Sequence Dataset",
        "translation": "Translation TranslationVariableLanguages TranslationFeature",
        "text": "Text TextFeature",
        "classLabel": "ClassLabel",
        "boundingBox": "BBoxFeature BoundingBoxFeature",
        "tensor": "Tensor Scalar TensorFeature",
        "image": "Image LabeledImage ImageFeature",
    }.items()
    for name in names.split()
}


def in_present_form(spec: Mapping[str, Any]) -> Mapping[str, Any]:
    """Converts one feature, and not those inside it. One of another type is left as it is."""
    match spec:
        case {"type": str(kind), "content": content}:
            pass
        case {"pythonClassName": str(kind), "jsonFeature": {"json": content}}:
            pass
        case _:
            return spec
    package, _, name = str(spec.get("proto_cls") or kind).rpartition(".")
    if name not in _KEYS or not package.startswith("tensorflow_datasets"):
        return spec
    try:
        fields = json.loads(content) if isinstance(content, str) else content
        if fields.get("use_encoder") is True:  # The text is stored as numbers.
            return {"pythonClassName": f"{name} with an encoder"}
        return {"pythonClassName": kind, _KEYS[name]: _converted(name, fields)}
    except (ValueError, AttributeError) as error:
        raise DataLossError(f"features.json does not describe its {name}: {error}") from None


def _converted(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    if name == "FeaturesDict":
        plain = all(isinstance(part.get("type"), str) for part in fields.values())
        return {"features": fields} if plain else fields
    if name == "TranslationVariableLanguages":
        return {"variableLanguagesPerExample": True}
    if isinstance(shape := fields.get("shape"), list):
        return {**fields, "shape": {"dimensions": [-1 if size is None else size for size in shape]}}
    return fields
