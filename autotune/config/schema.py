"""The config's JSON Schema, for editors. It is built from the tables that the reader uses."""

import re
from collections.abc import Iterable
from typing import Any

from autotune.config.meanings import MEANINGS
from autotune.config.model import BACKENDS, L2_STATES, SAMPLERS
from autotune.config.problems import FIELDS, MAX_COUNT, SIZES
from autotune.config.reader import MAX_SEED, MAX_TRIALS
from autotune.config.values import MAX_NAME
from autotune.space import ALL_RULES, CHIPS
from autotune.space.problem import CHOICES, MAX_EXTENT
from autotune.space.schedule import KNOBS, parse_knob

Schema = dict[str, Any]

_NUMBER_AS_TEXT = r"^(0[xX][0-9a-fA-F_]+|(0[bB])?[0-9][0-9_]*([eE][0-9]+)?)$"
_TEXT = {"type": ["string", "number"]}


def config_schema() -> Schema:
    problem = _keys({name: _field(name) for name in FIELDS} | _problem_extras(), "problem")
    problem["anyOf"] = [_has("csv"), {"allOf": [_has(name) for name in SIZES]}]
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
            "space": _keys({name: _knob(name) for name in KNOBS}, "space"),
            "search": _keys(_search(), "search"),
        },
    }


def _top_level() -> dict[str, Schema]:
    item = {
        "anyOf": [
            {"$ref": "#/definitions/problem"},
            {"type": "string", "pattern": r"\.[cC][sS][vV]$"},
        ]
    }
    spellings = [name.lower().removeprefix("ascend") for name in CHIPS]
    chips = {
        "anyOf": [{"enum": list(CHIPS)}, _spelt(spellings, f"({_either_case('ascend')}[-_ ]?)?")]
    }
    return {
        "name": {**_TEXT, "maxLength": MAX_NAME, "description": "Default: the file's name."},
        "chip": {**chips, "description": "May be left out where a card is present."},
        "backend": {**_names(BACKENDS), "description": "auto: the card if there is one."},
        "l2": {
            **_names(L2_STATES),
            "description": "Whether operands are in L2 when timing starts.",
        },
        "kernel": {"type": "string", "description": "file.py:function, a kernel of your own."},
        "problems": {**_one_or_list(item), "description": "The GEMMs to tune."},
        "space": {"type": ["object", "null"], "description": "The values that each knob may take."},
        "search": {"$ref": "#/definitions/search"},
    }


def _field(name: str) -> Schema:
    if name in CHOICES:
        spellings = {
            word: meaning
            for word, meaning in CHOICES[name].items()
            if (name, meaning) != ("dtype", "int32")  # only ever an output
        }
        found = _names(
            [str(meaning).lower() for meaning in spellings.values()], spellings, r"(torch\.)?"
        )
        if name == "bias":
            found["anyOf"].append({"type": "boolean"})
    elif name in ("token_scale", "relu"):
        found = {
            "anyOf": [
                {"enum": [True, False, 0, 1]},
                _spelt(["true", "false", "yes", "no", "on", "off"]),
            ]
        }
    else:
        found = _number(0 if name == "groups" else 1, MAX_EXTENT)
    found = _one_or_list(found) if name in SIZES else {"anyOf": [*found["anyOf"], {"type": "null"}]}
    return found | {"description": MEANINGS[name]}


def _problem_extras() -> dict[str, Schema]:
    return {
        "name": {**_TEXT, "description": "A label by which to pick this problem."},
        "count": {**_number(1, MAX_COUNT), "description": "How often the program runs it."},
        "csv": {"type": "string", "description": "A file with M, N and K columns."},
    }


def _knob(name: str) -> Schema:
    value = _number(_lowest(name), ALL_RULES if name == "rule_mask" else MAX_EXTENT)
    if name == "rule_mask":
        rules = {"type": "array", "items": {"anyOf": [*value["anyOf"], {"type": "string"}]}}
        value["anyOf"] += [{"type": "string"}, rules]
    if name == "stream_k":
        value["anyOf"].append({"type": "boolean"})
    return _one_or_list(value) | {"description": MEANINGS[name]}


def _lowest(knob: str) -> int:
    try:
        return parse_knob(knob, 0)
    except ValueError:
        return 1


def _search() -> dict[str, Schema]:
    seconds = {"type": ["number", "string"], "exclusiveMinimum": 0}
    return {
        "trials": {**_number(1, MAX_TRIALS), "description": "Trials per problem."},
        "seconds": {**seconds, "description": "Time per problem."},
        "seed": _number(0, MAX_SEED),
        "sampler": _names(SAMPLERS),
    }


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


def _number(low: int, high: int) -> Schema:
    whole = {"type": "integer", "minimum": low, "maximum": high}
    return {"anyOf": [whole, {"type": "string", "pattern": _NUMBER_AS_TEXT}]}


def _one_or_list(item: Schema) -> Schema:
    return {"anyOf": [item, {"type": "array", "items": item, "minItems": 1}]}


def _names(names: Iterable[str], spellings: Iterable[str] = (), prefix: str = "") -> Schema:
    names = list(dict.fromkeys(names))
    return {"anyOf": [{"enum": names}, _spelt(list(spellings) or names, prefix)]}


def _spelt(words: list[str], prefix: str = "") -> Schema:
    return {"type": "string", "pattern": _any_case(words, prefix)}


def _any_case(words: list[str], prefix: str = "") -> str:
    return f"^{prefix}({_either_case('|'.join(words)).replace('_', '[-_]')})$"


def _either_case(text: str) -> str:
    """JSON Schema's patterns have no flag for it."""
    return re.sub("[a-z]", lambda letter: f"[{letter[0]}{letter[0].upper()}]", text)
