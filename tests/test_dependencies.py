"""pyproject.toml declares what the source imports, from the versions that are tested."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = [lines for name, lines in PROJECT["optional-dependencies"].items() if name not in ("all", "dev")]
REQUIREMENTS = {
    canonicalize_name(requirement.name): requirement
    for lines in (PROJECT["dependencies"], *EXTRAS)
    for requirement in map(Requirement, lines)
}


def find_imported_packages():
    modules = set()
    for path in (*ROOT.glob("cds_tui/**/*.py"), *ROOT.glob("engine/**/*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    packages = {module.partition(".")[0] for module in modules}
    return packages - sys.stdlib_module_names - {"cds_engine", "cds_tui", "_typeshed"}


def test_every_imported_package_is_declared():
    packages, distributions = find_imported_packages(), packages_distributions()
    declared = {
        package
        for package in packages
        if any(canonicalize_name(name) in REQUIREMENTS for name in (package, *distributions.get(package, ())))
    }
    assert "click" in declared
    assert packages - declared == set()


def test_every_lower_bound_is_the_tested_version():
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
    lower_bounds = {
        name: next((Version(spec.version) for spec in requirement.specifier if spec.operator in (">=", "==")), None)
        for name, requirement in REQUIREMENTS.items()
    }
    assert lower_bounds == {name: Version(pins[name]) for name in REQUIREMENTS}
