"""Reads CloudFormation's dialect of YAML."""

import copy
from collections.abc import Hashable
from functools import lru_cache
from typing import Any, cast

import yaml

from webhook_inbox.errors import ConfigError


class _Loader(yaml.CSafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuse a repeated key. PyYAML would let the last one win, and so silently drop a resource."""
        keys = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in keys[:position]:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} repeats {key.value}. Keep one of them.")
        return super().construct_mapping(node, deep)


def _intrinsic(loader: _Loader, name: str, node: yaml.Node) -> dict[str, Any]:
    """Turn a short tag into its long form, such as `!Sub x` into `{"Fn::Sub": x}`."""
    value: Any
    if isinstance(node, yaml.SequenceNode):
        value = loader.construct_sequence(node, deep=True)
    elif isinstance(node, yaml.MappingNode):
        value = loader.construct_mapping(node, deep=True)
    else:
        value = node.value
    return {name if name in ("Ref", "Condition") else f"Fn::{name}": value}


_Loader.add_multi_constructor("!", _intrinsic)


def parse_template(text: str) -> dict[str, Any]:
    return copy.deepcopy(_parsed(text))


@lru_cache(maxsize=1)
def _parsed(text: str) -> dict[str, Any]:
    """Parse a template. The result is cached, because the test fixture reads the same one for each test."""
    try:
        template = yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise ConfigError(f"template.yaml is not valid YAML: {error}") from None
    if not isinstance(template, dict) or "Resources" not in template:
        raise ConfigError("template.yaml has no Resources. Restore it from version control.")
    return template


def compose(text: str) -> yaml.Node:
    """Parse `text` into YAML nodes, which keep their line numbers."""
    return cast(yaml.Node, yaml.compose(text, _Loader))


def value_of(node: yaml.Node) -> Any:
    return _Loader("").construct_document(copy.deepcopy(node))  # PyYAML changes the node when it expands `<<`.


def properties(template: dict[str, Any], resource_type: str) -> dict[str, Any]:
    """Return the properties of the template's first resource of this type."""
    resources = template["Resources"].values()
    return dict(next(entry for entry in resources if entry.get("Type") == resource_type)["Properties"])
