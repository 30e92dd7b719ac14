"""Print docs/api.md from the signatures and docstrings of the public names."""

import inspect
from enum import Enum
from types import ModuleType

import misspec_jax as mj
import misspec_jax.plot

HEAD = """# API reference

Every public name, after `import misspec_jax as mj`. `help(mj.solve)` and the like explain each argument. To update this
page, run `python .ci/reference.py > docs/api.md`."""


def is_built_by_users(item: type) -> bool:
    return item.__module__.split(".")[1] in ("numerics", "problem") and item not in (mj.Space, mj.ModelError)


def call(item: object) -> str:
    if isinstance(item, type) and not is_built_by_users(item):
        return ""
    signature = inspect.signature(item.__init__ if isinstance(item, type) else item)
    bare = [x.replace(annotation=x.empty) for x in signature.parameters.values() if x.name != "self"]
    return str(inspect.Signature(bare)).replace("<factory>", "{}")


def summary(item: object) -> str:
    text = " ".join((inspect.getdoc(item) or "").split("\n\n")[0].split())
    if isinstance(item, type) and issubclass(item, Enum):
        return f"{text if item.__doc__ else ''} {', '.join(f'`{x.name}`' for x in item)}.".strip()
    return text


def section(title: str, module: ModuleType, keep: object) -> None:
    print(f"\n## {title}\n")
    for name in sorted(module.__all__, key=str.lower):
        if not isinstance(item := getattr(module, name), ModuleType) and keep(item):
            print(f"- **`{name}`**{call(item) and f'`{call(item)}`'}: {summary(item)}")


print(HEAD)
section("Building a model", mj, lambda x: isinstance(x, type) and is_built_by_users(x))
section("Functions", mj, lambda x: not isinstance(x, type))
section("Results and other types", mj, lambda x: isinstance(x, type) and not is_built_by_users(x))
for part in ("bounds", "plot", "models"):
    section(f"`mj.{part}`", getattr(mj, part), lambda _: True)
