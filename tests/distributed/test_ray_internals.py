"""Ray's private APIs stay in one module. import-linter sees only `ray`, not its submodules."""

import ast
import re

import pytest

from tests.support.paths import ROOT

PRIVATE_NAME = re.compile(r"ray(\.\w+)*\.(_[a-z]|experimental)")


def uses_private_ray_api(source):
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Attribute):
            names.append(ast.unparse(node))
        elif isinstance(node, ast.Constant):  # a target of mock.patch
            names.append(str(node.value))
    return any(map(PRIVATE_NAME.match, names))


@pytest.mark.parametrize(
    "source",
    [
        "import ray._common.utils",
        "from ray import _private",
        "from ray.experimental import internal_kv",
        "ray._private.node.Node",
        "patch('ray.autoscaler._private.util')",
    ],
)
def test_each_form_of_private_access_is_detected(source):
    assert uses_private_ray_api(source)


def test_only_ray_internals_uses_private_apis():
    sources = {
        path.relative_to(ROOT).as_posix(): path.read_text(encoding="utf-8")
        for package in ("omniloco_ray", "experiments")
        for path in (ROOT / package).rglob("*.py")
    }
    users = [
        name
        for name, source in sources.items()
        if re.search(r"\bray\b", source) and uses_private_ray_api(source)
    ]
    assert users == ["omniloco_ray/distributed/ray_internals.py"]
