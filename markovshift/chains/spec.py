"""Chains and laws from TOML tables.

A chain's table has a ``kind`` and that constructor's arguments, or names another ``chain`` and
overrides some of its keys. A law's table has SciPy's name as ``law``, and SciPy's arguments. A
table is first expanded, so that it names no other file, and then built from the inside out.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from markovshift._checks import check_choice, check_number, suggestion
from markovshift.chains.autoregressive import AR1, VAR1, CopulaAR1
from markovshift.chains.base import Chain, check_chain
from markovshift.chains.beta import BetaChain
from markovshift.chains.catalogue import chain_file, chain_table
from markovshift.chains.composite import Embedded, Product
from markovshift.chains.doeblin import IID, DoeblinChain
from markovshift.chains.embeddings import EMBEDDINGS
from markovshift.chains.importing import import_function
from markovshift.chains.metropolis import Metropolis
from markovshift.laws.base import Law
from markovshift.laws.convert import as_law
from markovshift.laws.finite import FiniteLaw
from markovshift.laws.gaussian import Normal, gaussian
from markovshift.laws.mixture import Mixture
from markovshift.laws.product import ProductLaw

__all__ = ["chain_from_table", "import_function", "law_from_table"]

TomlTable = Mapping[str, Any]


def chain_from_table(table: TomlTable, *, folder: Path | None = None) -> Chain:
    """Build the chain that a table describes. Files and modules are looked for in ``folder``."""
    expanded = _expanded(table, folder, ())
    with _inside(table.get("chain") if isinstance(table, Mapping) else None):
        return _chain(expanded)


def law_from_table(table: TomlTable | str, *, folder: Path | None = None) -> Law:
    """Build the law that a table describes. A chain's table gives its invariant law."""
    return _law(_expanded(table, folder, ()))


def _expanded(value: Any, folder: Path | None, files: tuple[str, ...]) -> Any:
    """The value with every ``chain`` file read in and every ``"module:name"`` imported."""
    if isinstance(value, list):
        return [_expanded(item, folder, files) for item in value]
    if not isinstance(value, Mapping):
        return value
    table = {key: _expanded(item, folder, files) for key, item in value.items()}
    for key in ("kind", "embed"):
        if isinstance(table.get(key), str) and ":" in table[key]:
            table[key] = import_function(table[key], folder)
    if "chain" not in table:
        return table
    if "kind" in table:
        raise ValueError("a table has either a kind or a chain, not both; embedded takes a base")
    file = Path(str(chain_file(table.pop("chain"), folder))).resolve()
    if str(file) in files:
        raise ValueError(f"{file} names itself as its chain")
    return _merged(_expanded(chain_table(file), file.parent, (*files, str(file))), table)


def _merged(table: TomlTable, overrides: TomlTable) -> dict[str, Any]:
    merged = dict(table)
    for dotted, value in overrides.items():
        key, _, rest = dotted.partition(".")
        change = {rest: value} if rest else value
        nested = isinstance(change, Mapping) and isinstance(merged.get(key), Mapping)
        partial_change = nested and not {"kind", "law", "name"} & change.keys()
        merged[key] = _merged(merged[key], change) if partial_change else change
    return merged


def _chain(table: Any) -> Chain:
    if not isinstance(table, Mapping):
        return check_chain("what is not a table", table)
    arguments = {key: value for key, value in table.items() if key != "description"}
    if "kind" not in arguments:
        hint = '; for independent draws, kind = "iid"' if "law" in arguments else ""
        raise ValueError(f"a chain's table needs a kind or a chain, got {list(arguments)}{hint}")
    kind = arguments.pop("kind")
    if callable(kind):
        return check_chain(
            f"the result of {kind.__name__}", _call(kind.__name__, kind, arguments, {})
        )
    kinds = _KINDS if isinstance(kind, str) and kind in _KINDS else {**_KINDS, **_finite_kinds()}
    return _call(kind, kinds[check_choice("kind", kind, kinds)], arguments, _NESTED)


def _law(table: Any) -> Law:
    if isinstance(table, str):
        table = {"law": table}
    if not isinstance(table, Mapping):
        if isinstance(table, list):
            raise ValueError('a law must be a table, as in { law = "finite", probabilities = […] }')
        return as_law(table)
    if "kind" in table:
        return as_law(_chain(table))
    arguments = dict(table)
    name = arguments.pop("law", None)
    if not isinstance(name, str):
        raise ValueError(f'a law\'s table needs a name, as in law = "norm", got {dict(table)}')
    return _call(name, _LAWS.get(name) or _scipy_law(name), arguments, _NESTED)


def _embedding(value: Any) -> Any:
    if callable(value):
        return value
    arguments = dict(value) if isinstance(value, Mapping) else {"name": value}
    name = check_choice('embed (unless "module:function")', arguments.pop("name", None), EMBEDDINGS)
    _check_keys(name, list(inspect.signature(EMBEDDINGS[name]).parameters.values())[1:], arguments)
    return partial(EMBEDDINGS[name], **arguments) if arguments else EMBEDDINGS[name]


def _call(name: str, build: Callable[..., Any], arguments: TomlTable, nested: TomlTable) -> Any:
    _check_keys(name, list(inspect.signature(build).parameters.values()), arguments)
    built = dict(arguments)
    for key in arguments.keys() & nested.keys():
        with _inside(key):
            built[key] = nested[key](arguments[key])
    return build(**built)


def _check_keys(name: str, parameters: list[inspect.Parameter], arguments: TomlTable) -> None:
    named = [p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    keys = [parameter.name for parameter in named]
    listed = ", ".join(keys) or "none"
    if not any(parameter.kind == parameter.VAR_KEYWORD for parameter in parameters):
        for key in arguments:
            if key not in keys:
                raise ValueError(f"{name} has no key {key!r}, only {listed}{suggestion(key, keys)}")
    if missing := [p.name for p in named if p.default is p.empty and p.name not in arguments]:
        raise ValueError(f"{name} needs {' and '.join(missing)}; its keys are {listed}")


@contextmanager
def _inside(place: Any) -> Iterator[None]:
    """Put the place of an error in front of its message."""
    try:
        yield
    except (TypeError, ValueError) as error:
        if place is None:
            raise
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"in {place}: {error}") from error


def _each(build: Callable[[Any], Any], items: Any) -> list[Any]:
    if not isinstance(items, list | tuple):
        raise ValueError(f"a list of tables is needed, got {items!r}")
    return [build(item) for item in items]


def _scipy_law(name: str) -> Callable[..., Law]:
    from scipy import stats

    families = stats.rv_continuous | stats.rv_discrete
    family = getattr(stats, name, None)
    if not isinstance(family, families):
        names = [*_LAWS, *(key for key, item in vars(stats).items() if isinstance(item, families))]
        raise ValueError(
            f"law must be a name in scipy.stats or one of {', '.join(_LAWS)}, "
            f"got {name!r}{suggestion(name, names)}"
        )

    def build(**arguments: Any) -> Law:
        return as_law(family(**{key: check_number(key, v) for key, v in arguments.items()}))

    keyword = partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    shapes = [keyword(shape) for shape in (family.shapes or "").replace(",", " ").split()]
    scale = [keyword("scale", default=1)] * isinstance(family, stats.rv_continuous)
    build.__signature__ = inspect.Signature([*shapes, keyword("loc", default=0), *scale])  # type: ignore[attr-defined]
    return build


def _finite_kinds() -> dict[str, Callable[..., Chain]]:
    from markovshift.chains.families import FAMILIES
    from markovshift.chains.finite import FiniteChain

    def finite(matrix: Any, states: Any = None, points: Any = None) -> Chain:
        return FiniteChain(matrix, states=states, points=points)

    def graph(edges: Any, directed: bool = False, lazy: float = 0) -> Chain:
        return FiniteChain.from_graph(_graph(edges, directed), length="length", lazy=lazy)

    return {"finite": finite, "graph": graph, **FAMILIES}


def _graph(edges: Any, directed: bool) -> Any:
    import networkx as nx

    if not isinstance(directed, bool):
        raise ValueError(f"directed must be true or false, got {directed!r}")
    graph = nx.MultiDiGraph() if directed else nx.MultiGraph()
    for row, edge in enumerate(edges if isinstance(edges, list) else [edges]):
        if not isinstance(edge, list | tuple) or not 2 <= len(edge) <= 4:
            raise ValueError(
                f"row {row} of edges must be [from, to] and then a weight and a length, both 1 "
                f"unless given; got {edge!r}"
            )
        start, end, weight, length = [*edge, 1, 1][:4]
        graph.add_edge(start, end, weight=weight, length=length)
    return graph


_KINDS: dict[str, Callable[..., Chain]] = {
    "ar1": AR1,
    "var1": VAR1,
    "copula-ar1": CopulaAR1,
    "iid": IID,
    "doeblin": DoeblinChain,
    "beta": BetaChain,
    "metropolis": Metropolis,
    "product": lambda chains: Product(*chains),
    "embedded": lambda base, embed, one_to_one=None: Embedded(base, embed, one_to_one=one_to_one),
}
# The Gaussian laws are built directly, which spares a command the import of scipy.stats.
_LAWS: dict[str, Callable[..., Law]] = {
    "norm": lambda loc=0, scale=1: Normal(
        check_number("loc", loc), check_number("scale", scale, 0)
    ),
    "multivariate_normal": gaussian,
    "finite": lambda probabilities, points=None, states=None: FiniteLaw(
        probabilities, points, states=states
    ),
    "mixture": lambda laws, weights: Mixture(laws, weights),
    "product": lambda laws: ProductLaw(*laws),
}
_NESTED: dict[str, Callable[[Any], Any]] = {
    "law": _law,
    "marginal": _law,
    "regeneration": _law,
    "laws": partial(_each, _law),
    "base": _chain,
    "residual": lambda table: None if table is None else _chain(table),
    "chains": partial(_each, _chain),
    "embed": _embedding,
}
