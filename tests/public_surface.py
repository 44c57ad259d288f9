"""Lists all that a user's program can depend on. `python tests/public_surface.py` prints it."""

import argparse
import dataclasses
import inspect

import asyncdata as ad
from asyncdata._cli import bench, profile, results
from asyncdata._cli import inspect as inspect_command
from asyncdata._cli.scenarios import SCENARIOS


def named_objects():
    """The exports, and the classes of what they return."""
    runner = ad.RoundRobinTaskRunner(ds := ad.range(1), 1)
    stats = runner.stats()
    returned = {
        "open()": ds.open(),
        "open_sync()": ds.open_sync(),
        "stats()": ds.open().stats(),
        "stats().stages[]": stats.stages[0],
        "runner.stats()": stats,
        "runner.stats().consumers[]": stats.consumers[0],
    }
    found = {name: getattr(ad, name) for name in ad.__all__}
    found |= {name: type(each) for name, each in returned.items()}
    for name, value in list(found.items()):
        if inspect.isclass(value) and not issubclass(value, BaseException):
            members = inspect.getmembers(value, inspect.isfunction)
            found |= {f"{name}.{key}": each for key, each in members if not key.startswith("_")}
    return found


def _signature(function):
    signature = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    parameters = [
        p.replace(default=...) if dataclasses.is_dataclass(p.default) else p for p in parameters
    ]
    return str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def _described(name, value):
    if not callable(value):
        yield f"{name} = {value!r}"
    elif not inspect.isclass(value):
        yield "async " * inspect.iscoroutinefunction(value) + name + _signature(value)
    elif issubclass(value, BaseException):
        yield f"{name} extends {value.__base__.__name__}"
    else:
        made_by_users = name in ad.__all__ and value is not ad.Dataset
        yield name + (_signature(value) if made_by_users else "")
        protocols = ["iter", "next", "aiter", "anext", "enter", "aenter", "lt", "len"]
        yield from (
            f"{name}.__{each}__"
            for each in protocols
            if inspect.isfunction(getattr(value, f"__{each}__", None))
        )
        if dataclasses.is_dataclass(value) and not made_by_users:
            yield from (f"{name}.{field.name}" for field in dataclasses.fields(value))


def _commands():
    for name, module in {"bench": bench, "profile": profile, "inspect": inspect_command}.items():
        module.configure(parser := argparse.ArgumentParser(add_help=False))
        for action in parser._actions:
            for flag in action.option_strings:
                yield from (f"asyncdata {name} {flag} {c}".strip() for c in action.choices or [""])
    yield from (f"asyncdata bench {name}" for name in SCENARIOS)
    yield from (f"asyncdata bench --columns {name}" for name in results.COLUMNS)


def surface():
    lines = [line for pair in named_objects().items() for line in _described(*pair)]
    return [*sorted(lines, key=lambda line: line.removeprefix("async ")), *_commands()]


if __name__ == "__main__":
    print(*surface(), sep="\n")
