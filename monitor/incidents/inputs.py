"""The user's tables of dependencies and valves, and their files of rules."""

import runpy
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import get_args

from monitor.core.errors import InputError
from monitor.core.files.names import Names
from monitor.core.files.records import read_records
from monitor.core.files.tables import TableSource
from monitor.core.files.text import existing_file
from monitor.core.maps.assets import Assets
from monitor.core.reporting.events import Role
from monitor.incidents.city import Asset, City, Dependency, Valve
from monitor.incidents.correlator import Correlator, Rule
from monitor.incidents.rules import SHIPPED_RULES

MOST_ROWS = 1_000_000


def build_correlator(
    networks: Mapping[str, Assets], dependencies: Path | None, valves: Path | None, rule_files: Sequence[Path]
) -> Correlator:
    if not (dependencies or valves or rule_files):
        raise InputError("there is nothing to raise incidents from; give --dependencies, --valves or --rules")
    rules = [*SHIPPED_RULES, *(rule for path in rule_files for rule in load_rules(path))]
    if twice := [name for name, count in Counter(rule.__name__ for rule in rules).items() if count > 1]:
        raise InputError(f"each rule needs a name of its own, and more than one is called {', '.join(twice)}")
    feeds = read_dependencies(dependencies, networks) if dependencies else ()
    return Correlator(City(networks, feeds, read_valves(valves, networks) if valves else ()), rules)


def read_dependencies(source: TableSource, networks: Mapping[str, Assets]) -> list[Dependency]:
    name, rows = read_records(source, "dependencies", ("network", "link", "supply_network", "supply_node"), MOST_ROWS)
    finder, dependencies = _Finder(networks), []
    for row, (network, link, supply_network, supply_node) in rows:
        with finder.at(row):
            dependent, supply = finder.find(network, "link", link), finder.find(supply_network, "node", supply_node)
            if dependent and supply:
                if dependent.network == supply.network:
                    raise InputError("the supply must be in another network")
                dependencies.append(Dependency(dependent, supply))
    finder.finish(name)
    return dependencies


def read_valves(source: TableSource, networks: Mapping[str, Assets]) -> list[Valve]:
    name, rows = read_records(source, "valves", ("network", "valve", "link", "node"), MOST_ROWS)
    links = {(network, link.id): link for network, assets in networks.items() for link in assets.links}
    finder, valves, names = _Finder(networks), [], set()
    for row, (network, valve, typed_link, typed_node) in rows:
        with finder.at(row):
            link, node = finder.find(network, "link", typed_link), finder.find(network, "node", typed_node)
            if link and node:
                ends = links[link.network, link.id].start, links[link.network, link.id].end
                if node.id not in ends:
                    raise InputError(f"link {link.id!r} ends at {ends[0]!r} and {ends[1]!r}, not at {node.id!r}")
                if not valve or (link.network, valve) in names:
                    raise InputError("each valve needs a name of its own")
                names.add((link.network, valve))
                valves.append(Valve(valve, link, node))
    finder.finish(name)
    return valves


def load_rules(path: Path) -> list[Rule]:
    """Run a Python file of the user's, and return the functions in its list `RULES`."""
    program = str(existing_file(path, "rules file"))
    try:
        rules = runpy.run_path(program).get("RULES")
    except Exception as error:
        raise InputError(f"the rules file {path} fails: {type(error).__name__}: {error}") from error
    if not isinstance(rules, list | tuple) or not all(hasattr(rule, "__name__") and callable(rule) for rule in rules):
        raise InputError(f"the rules file {path} must list its functions, as in RULES = [my_rule]")
    return list(rules)


class _Finder:
    """Finds typed names among the networks' assets, and collects the faults."""

    def __init__(self, networks: Mapping[str, Assets]) -> None:
        self._networks = Names(networks)
        self._listed = ", ".join(networks)
        self._ids = {
            (name, role): Names(assets.ids(role)) for name, assets in networks.items() for role in get_args(Role)
        }
        self._faults: dict[str, None] = {}
        self._row: object = None

    @contextmanager
    def at(self, row: object) -> Iterator[None]:
        self._row = row
        try:
            yield
        except InputError as error:
            self._fault(str(error))

    def find(self, typed_network: str, role: Role, typed: str) -> Asset | None:
        if (network := self._networks.find(typed_network)) is None:
            self._fault(f"no model is named {typed_network!r}; there are {self._listed}")
        elif (found := self._ids[network, role].find(typed)) is None:
            self._fault(f"{network} has no {role} {typed!r}{self._ids[network, role].hint(typed)}")
        else:
            return Asset(network, role, found)
        return None

    def finish(self, table: str) -> None:
        if self._faults:
            raise InputError(f"{table} does not fit the networks", self._faults)

    def _fault(self, text: str) -> None:
        self._faults[f"row {self._row}: {text}"] = None
