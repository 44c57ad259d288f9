"""`Dataset.explain`."""

from __future__ import annotations

from asyncdata._base.text import printable
from asyncdata._optimizer import optimized
from asyncdata._plan.node import Node
from asyncdata._plan.options import Options


def _lines(node: Node) -> list[str]:
    """Source first. Where a stage has several inputs, each is marked and indented."""
    own = [printable(node.description)] if node.label else []
    inputs = [_lines(each) for each in node.inputs]
    if len(inputs) > 1:
        inputs = [
            [("  " if at else "- ") + line for at, line in enumerate(lines)] for lines in inputs
        ]
    return [*(line for lines in inputs for line in lines), *own]


def explanation(plan: Node, options: Options) -> str:
    result = optimized(plan, options)
    sections = {
        "plan": _lines(plan),
        "optimized plan": _lines(result.plan),
        "rewrites": result.applied or ["none"],
    }
    return "\n".join(f"{title}:\n  " + "\n  ".join(lines) for title, lines in sections.items())
