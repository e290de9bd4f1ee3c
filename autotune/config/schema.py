"""The config's JSON Schema, for editors. It is built from the declarations that the reader uses."""

import re
from collections.abc import Mapping
from typing import Any

from autotune.config.document import TABLE_SUFFIXES
from autotune.config.model import MAX_NAME, USE_KEYS, Config, SearchOptions
from autotune.space import CHIPS
from autotune.space.options import Choice, Number, Option, Real, options_of
from autotune.space.problem import FIELDS, SIZES
from autotune.space.schedule import KNOBS, MaskKnob, SwitchKnob

Schema = dict[str, Any]

_NUMBER_AS_TEXT = r"^(0[xX][0-9a-fA-F_]+|(0[bB])?[0-9][0-9_]*([eE][0-9]+)?)$"


def config_schema() -> Schema:
    problem = _keys(_problem_keys(), "problem")
    problem["anyOf"] = [_has("csv"), {"allOf": [_has(name) for name in SIZES]}]
    knobs = {name: _one_or_list(_value(knob)) for name, knob in KNOBS.items()}
    top = _keys(_top_level(), "config")
    top["patternProperties"]["^[xX][-_]"] = {"description": "A place for YAML anchors."}
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "ascend-autotune config",
        **top,
        "allOf": [_has("problems")],
        # A user's kernel has knobs of its own.
        "if": _has("kernel"),
        "else": {"patternProperties": {_any_case(["space"]): {"$ref": "#/definitions/space"}}},
        "definitions": {
            "problem": problem,
            "space": _keys(knobs, "space"),
            "search": _keys(_values(options_of(SearchOptions)), "search"),
        },
    }


def _top_level() -> dict[str, Schema]:
    csv = {"type": "string", "pattern": f"({_either_case('|'.join(TABLE_SUFFIXES))})$"}
    item = {"anyOf": [{"$ref": "#/definitions/problem"}, csv], "description": "The GEMMs to tune."}
    spellings = [name.lower().removeprefix("ascend") for name in CHIPS]
    chips = [
        {"enum": list(CHIPS)},
        {"type": "string", "pattern": "910.*/[0-9]+$"},
        _spelt(spellings, f"({_either_case('ascend')}[-_ ]?)?"),
    ]
    return {
        **_values(options_of(Config)),
        "chip": {"anyOf": chips, "description": "May be left out where a card is present."},
        "kernel": {"type": "string", "description": "Your own: file.cpp or file.py:function."},
        "include": _texts("Folders of headers, for your own Ascend C."),
        "constraints": _texts("Conditions on the knobs, m, n and k, such as block_m <= m."),
        "problems": _one_or_list(item),
        "space": {"type": ["object", "null"], "description": "The values that each knob may take."},
        "search": {"$ref": "#/definitions/search"},
    }


def _problem_keys() -> dict[str, Schema]:
    keys = _values(FIELDS | USE_KEYS)
    for name in FIELDS.keys() - set(SIZES):
        keys[name]["anyOf"].append({"type": "null"})
    csv = {"type": "string", "description": "A file with M, N and K columns."}
    return keys | {name: _one_or_list(keys[name]) for name in SIZES} | {"csv": csv}


def _values(options: Mapping[str, Option]) -> dict[str, Schema]:
    return {name: _value(option) for name, option in options.items()}


def _value(option: Option) -> Schema:
    forms: list[Schema] = []
    if isinstance(option, Number):
        forms.append({"type": "integer", "minimum": option.low, "maximum": option.high})
        forms.append({"type": "string", "pattern": _NUMBER_AS_TEXT})
    if isinstance(option, Real):
        forms.append({"type": "number", "minimum": option.low, "maximum": option.high})
        forms.append({"type": "string", "pattern": r"^[0-9.]+([eE][-+]?[0-9]+)?$"})
    if isinstance(option, MaskKnob):
        forms.append({"type": "string"})
        forms.append({"type": "array", "items": {"anyOf": forms.copy()}})
    if isinstance(option, Choice):
        names = (str(each).lower() for each in option.spellings.values() if type(each) is not bool)
        forms += [{"enum": listed}] if (listed := list(dict.fromkeys(names))) else []
        forms.append(_spelt(list(option.spellings), r"(torch\.)?"))
    if isinstance(option, SwitchKnob) or "true" in getattr(option, "spellings", ()):
        forms.append({"enum": [True, False, 0, 1]})
    text = {"type": ["string", "number"], "exclusiveMinimum": 0, "maxLength": MAX_NAME}
    return {"anyOf": forms or [text], "description": option.describe()}


def _keys(properties: dict[str, Schema], home: str) -> Schema:
    """Editors complete from `properties`; the patterns let any letter case through."""
    base = "#" if home == "config" else f"#/definitions/{home}"
    return {
        "type": "object" if home in ("config", "problem") else ["object", "null"],
        "properties": properties,
        "patternProperties": {
            _any_case([name]): {"$ref": f"{base}/properties/{name}"} for name in properties
        },
        "additionalProperties": False,
    }


def _has(key: str) -> Schema:
    """`required`, in any letter case."""
    return {"not": {"propertyNames": {"not": {"pattern": _any_case([key])}}}}


def _one_or_list(item: Schema) -> Schema:
    forms = [item, {"type": "array", "items": item, "minItems": 1}]
    return {"anyOf": forms, "description": item["description"]}


def _texts(description: str) -> Schema:
    kinds = ["string", "array", "null"]
    return {"type": kinds, "items": {"type": "string"}, "description": description}


def _spelt(words: list[str], prefix: str = "") -> Schema:
    return {"type": "string", "pattern": _any_case(words, prefix)}


def _any_case(words: list[str], prefix: str = "") -> str:
    return f"^{prefix}({_either_case('|'.join(words)).replace('_', '[-_]')})$"


def _either_case(text: str) -> str:
    """JSON Schema's patterns have no flag for it."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", text)
