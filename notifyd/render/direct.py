"""Renders, without Jinja, a part that holds only literal text and `{{ name }}` or `{{ a.b }}`.

It never raises. At anything unusual it returns None, and Jinja then gives the result or the error.
"""

from collections.abc import Mapping
from typing import Any

from jinja2 import nodes

from notifyd.render.budget import MAX_NUMBER, MAX_OUTPUT
from notifyd.render.values import FIRST_VALUE, placeholder

Keys = tuple[str, ...]  # ("a", "b") for a.b


class Direct:
    """Steps are not counted: even with the most values that a part may have, they stay under the limit."""

    def __init__(self, literals: list[str], paths: list[Keys]):
        """There is one literal before each path, and one after the last."""
        self._paths = paths
        self._literal_size = sum(map(len, literals))
        self._pattern = "%s".join(literal.replace("%", "%%") for literal in literals)
        self.skeleton = self._pattern % tuple(placeholder(FIRST_VALUE + n) for n in range(len(paths)))

    def text(self, variables: Mapping[str, Any]) -> str | None:
        values = self.values(variables)
        return None if values is None else self._pattern % tuple(values)

    def values(self, variables: Mapping[str, Any]) -> list[str] | None:
        """What the skeleton's placeholders stand for."""
        texts, size = [], self._literal_size
        for path in self._paths:
            value: Any = variables
            for key in path:
                if type(value) is not dict or key not in value:
                    return None
                value = value[key]
            if type(value) is not str:
                if value is None:
                    value = ""
                elif type(value) in (int, float) and -MAX_NUMBER < value < MAX_NUMBER:
                    value = str(value)
                else:
                    return None
            size += len(value)
            texts.append(value)
        return texts if size <= MAX_OUTPUT else None


def direct_form(tree: nodes.Template) -> Direct | None:
    """None if the part does more than print variables. Give it the tree before `rewrite` changes it."""
    literals, paths = [""], []
    for statement in tree.body:
        if not isinstance(statement, nodes.Output):
            return None
        for node in statement.nodes:
            if isinstance(node, nodes.TemplateData):
                literals[-1] += node.data
            elif path := _path(node):
                paths.append(path)
                literals.append("")
            else:
                return None
    return Direct(literals, paths)


def _path(node: nodes.Node) -> Keys | None:
    if isinstance(node, nodes.Getattr):
        owner = _path(node.node)
        return owner and (*owner, node.attr)
    # Jinja keeps `self` for the template, and takes two Unicode spellings of a name for the same one.
    if isinstance(node, nodes.Name) and node.name != "self" and node.name.isascii():
        return (node.name,)
    return None
