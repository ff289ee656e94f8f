"""What programs can rely on, as JSON. `python -m tests.released.interface` prints today's."""

import inspect
import json

import click

import gym_recorders as gr
from gym_recorders.cli.main import main
from gym_recorders.interop import imitation

# No doc shows how to construct these.
MADE_BY_THE_PACKAGE = ("Batches", "Dataset", "Episode", "Mixture", "Windows")


def parameters(function):
    """Returns `[name, kind, default]` for each parameter. The default is a repr, or None."""
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]


def resolve(name):
    """Returns what a name such as "Dataset.split" or "interop.imitation.Trajectories" means."""
    value = gr
    for piece in name.split("."):
        value = getattr(value, piece)
    return value


def public_names():
    modules = {"": gr, "interop.": gr.interop, "interop.imitation.": imitation}
    return [prefix + name for prefix, module in modules.items() for name in module.__all__]


def signatures():
    found = {}
    for name in public_names():
        value = resolve(name)
        if inspect.isfunction(value):
            found[name] = parameters(value)
        elif inspect.isclass(value):
            for method, function in inspect.getmembers(value, inspect.isfunction):
                is_ours = function.__module__.startswith("gym_recorders")
                is_called = method == "__init__" and name not in MADE_BY_THE_PACKAGE
                if is_ours and (is_called or not method.startswith("_")):
                    found[f"{name}.{method}"] = parameters(function)
    return found


def command_line():
    def describe(parameter):
        about = parameter.to_info_dict()
        choices = parameter.type.choices if isinstance(parameter.type, click.Choice) else ()
        fields = ("opts", "required", "nargs", "multiple", "default", "is_flag")
        return {field: about.get(field) for field in fields} | {"choices": list(choices)}

    return {name: list(map(describe, command.params)) for name, command in main.commands.items()}


if __name__ == "__main__":
    today = {"names": public_names(), "signatures": signatures(), "commands": command_line()}
    print(json.dumps(today))
