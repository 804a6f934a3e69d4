"""What the config layer gives out: the JSON Schema, the starter config, and a config as YAML text."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from taylorfit.config.draft import dotted_keys
from taylorfit.config.keys import FIT, FREE_DESCENT, RANGE, KeyRule
from taylorfit.config.nodes import TRUTHS, is_decimal

Schema = dict[str, Any]

_TYPES = {
    "number": ["number", "string"],
    "count": ["integer", "string"],
    "path": ["string"],
    "column": ["integer", "string"],
    "any": ["number", "string", "boolean"],
}


def json_schema() -> Schema:
    """One schema for fits and for free objectives."""
    keys = FIT.keys | FREE_DESCENT.keys
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "taylorfit config",
        "type": "object",
        "properties": {name: _schema(rule) for name, rule in keys.items()} | {"sweep": _sweep_schema()},
        "additionalProperties": False,
        "$defs": {"range": _range_schema()},
    }


def _schema(rule: KeyRule) -> Schema:
    forms = _single_forms(rule.keys[rule.short_for] if rule.short_for else rule)
    if rule.item:
        forms.append({"type": "array", "items": _schema(rule.item), "minItems": 1})
    schema: Schema = {"description": rule.about} if rule.about else {}
    if rule.default:
        schema["default"] = int(rule.default) if rule.is_numeric else rule.default
    if rule.is_mapping:
        forms.append({"type": "object"})
        schema["properties"] = {name: _schema(child) for name, child in rule.keys.items()}
        schema["additionalProperties"] = _schema(rule.entry) if rule.entry else False
    return schema | {"anyOf": [*forms, {"type": "null"}]}


def _single_forms(rule: KeyRule) -> list[Schema]:
    """Words are listed for an editor to offer, and matched by a pattern in their other spellings."""
    forms: list[Schema] = []
    if rule.words:
        spelled = ("".join("[-_]" if c == "_" else f"[{c}{c.upper()}]" for c in word) for word in rule.words)
        forms += [{"enum": list(rule.words)}, {"type": "string", "pattern": f"^({'|'.join(spelled)})$"}]
    if rule.kind:
        form: Schema = {"type": _TYPES.get(rule.kind, ["string", "number"])}
        for bound, name in ((rule.low, "Minimum"), (rule.high, "Maximum")):
            if math.isfinite(bound):
                form[f"exclusive{name}" if bound == rule.excluded else name.lower()] = bound
        forms.append(form)
    return forms


def _range_schema() -> Schema:
    properties = {name: _schema(rule) for name, rule in RANGE.keys.items()}
    properties["log"]["anyOf"].append({"type": "boolean"})
    return {"type": "object", "properties": properties, "required": ["from", "to"], "additionalProperties": False}


def _sweep_schema() -> Schema:
    rules = dict(dotted_keys(FIT)) | dict(dotted_keys(FREE_DESCENT))
    open_ended = [key.replace(".", r"\.") for key, rule in rules.items() if rule.entry and key != "sweep"]
    axes = {}
    for key, rule in rules.items():
        forms: list[Schema] = [{"type": "array", "minItems": 1}, {"$ref": "#/$defs/range"}]
        axes[key] = {"description": rule.about, "anyOf": forms + [{"type": "object"}] * rule.is_mapping}
    del axes["name"], axes["sweep"]
    return {
        "description": FIT.keys["sweep"].about,
        "type": ["object", "null"],
        "properties": axes,
        "patternProperties": {rf"^({'|'.join(open_ended)})\.": {"type": ["array", "object"]}},
        "additionalProperties": False,
    }


def starter_text() -> str:
    return Path(__file__).with_name("starter.yaml").read_text(encoding="utf-8")


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        """Quoted wherever the loader would take it for another type, which is in more places than PyYAML would."""
        is_ambiguous = is_decimal(text) or text.lower() in TRUTHS or text == "None"
        style = '"' if not text.isprintable() else "'" if is_ambiguous else None
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def represent_items(self, items: list[Any]) -> yaml.Node:
        is_flat = not any(isinstance(item, dict) for item in items)
        return self.represent_sequence("tag:yaml.org,2002:seq", items, flow_style=is_flat)


_Dumper.add_representer(str, _Dumper.represent_text)
_Dumper.add_representer(list, _Dumper.represent_items)


def dump_config(config: Mapping[str, Any]) -> str:
    """YAML text that loads back to the same experiment."""
    return yaml.dump(dict(config), Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
