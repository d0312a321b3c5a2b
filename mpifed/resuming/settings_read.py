"""Which members of a script's settings its functions read. `args` also holds what may change, such as `rounds`.

It follows an object from holder to holder, by their names alone. Where it loses track, all members count.
"""

import ast
from collections import defaultdict

_COPYING = {"copy", "deepcopy"}
_HARMLESS = {"print", "isinstance", "hasattr"}
_REFLECTING = {"vars", "asdict", "astuple", "getattr", "__dict__"}


def holder_of(node: ast.AST, scope: str) -> str | None:
    """A variable goes by its function and its name. An attribute or an entry goes by its name alone."""
    match node:
        case ast.Name(id=name):
            return f"{scope} {name}"
        case ast.Call(args=[original]) if _last_name(node.func) in _COPYING:
            return holder_of(original, scope)
    return access[1] if (access := _access(node)) else None


class SettingsRead:
    def __init__(self) -> None:
        self.is_complete = True
        """Whether each function had its source."""
        self._members: dict[str, set[str]] = defaultdict(set)
        self._aliases: dict[str, set[str]] = defaultdict(set)
        self._used_whole: set[str] = set()
        self._mentioned: set[str] = set()
        self._parameters: set[str] = set()
        self._names: set[str | None] = set()

    def add(self, tree: ast.AST, scope: str) -> None:
        """The scope is the function's qualified name."""
        if isinstance(tree, ast.FunctionDef):
            self._add_parameters(tree, scope)
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node in parents:
            if not (holder := holder_of(node, scope)):
                continue
            self._mentioned.add(holder)
            if not isinstance(getattr(node, "ctx", None), ast.Store) or isinstance(parents[node], ast.AugAssign):
                self._names |= {holder, _last_name(node)}
                self._add_use(holder, node, parents, scope)

    def members(self, holder: str | None, kind: type) -> frozenset[str] | None:
        """Those that are read of what the holder holds, or None for all."""
        if holder is None or holder not in self._mentioned or not self.is_complete:
            return None
        reached: set[str] = set()
        waiting = {holder, *(f"self of {base.__name__}" for base in kind.__mro__)}
        while waiting:
            reached |= waiting
            waiting = {alias for one in waiting for alias in self._aliases[one]} - reached
        reaches_a_library = any(one.endswith(")") and one not in self._parameters for one in reached)
        if reaches_a_library or reached & self._used_whole:
            return None
        members = frozenset(member for one in reached for member in self._members[one])
        calls_a_method = issubclass(kind, dict | tuple) and any(callable(getattr(kind, one, None)) for one in members)
        return None if calls_a_method else members

    def may_read(self, member: str) -> bool:
        """Of any object."""
        return not self.is_complete or bool(self._names & {member, *_REFLECTING})

    def _add_parameters(self, function: ast.FunctionDef, scope: str) -> None:
        owner = scope.rpartition(".")[0].rpartition(".")[2]
        ordered = [one.arg for one in (*function.args.posonlyargs, *function.args.args)]
        is_method = owner not in ("", "<locals>") and "staticmethod" not in map(_last_name, function.decorator_list)
        if is_method and ordered:
            self._aliases[f"self of {owner}"].add(f"{scope} {ordered.pop(0)}")
        named = {name: name for name in (*ordered, *(one.arg for one in function.args.kwonlyargs))}
        callees = {"__init__": ["__init__", owner]}.get(function.name, [function.name])
        for place, name in (*enumerate(ordered), *named.items()):
            for callee in callees:
                self._parameters.add(f"{callee}({place})")
                self._aliases[f"{callee}({place})"].add(f"{scope} {name}")

    def _add_use(self, holder: str, node: ast.AST, parents: dict[ast.AST, ast.AST], scope: str) -> None:
        parent = parents[node]
        outer = parents.get(parent, parent)
        for access in filter(None, map(_access, (outer, parent))):
            if access[0] is node and access[1] != "__dict__":
                is_only_set = isinstance(getattr(parent, "ctx", None), ast.Store) and isinstance(outer, ast.Assign)
                self._members[holder] |= set() if is_only_set else {access[1]}
                return
        match parent:
            case ast.Call(func=callee) if node in parent.args and _last_name(callee) in _HARMLESS | _COPYING:
                pass
            case ast.Call(func=callee, args=arguments) if node in arguments:
                self._aliases[holder].add(f"{_last_name(callee)}({arguments.index(node)})")
            case ast.keyword(arg=str(name)) if isinstance(outer, ast.Call):
                self._aliases[holder].add(f"{_last_name(outer.func)}({name})")
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Compare(left=ast.Constant(value=str(name)), ops=[ast.In() | ast.NotIn()]):
                self._members[holder].add(name)
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                self._add_assignment(holder, holder_of(target, scope))
            case ast.Tuple(elts=values) if (targets := _unpacked_into(outer)) and len(targets) == len(values):
                self._add_assignment(holder, holder_of(targets[values.index(node)], scope))  # type: ignore[arg-type]
            case _:
                self._used_whole.add(holder)

    def _add_assignment(self, holder: str, target: str | None) -> None:
        if target is None:
            self._used_whole.add(holder)
        else:
            self._aliases[holder].add(target)
            self._aliases[target].add(holder)


def _unpacked_into(statement: ast.AST) -> list[ast.expr]:
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            return targets
    return []


def _access(node: ast.AST) -> tuple[ast.AST, str] | None:
    """The object and the member, if the node takes a member that it spells out."""
    match node:
        case (
            ast.Attribute(value=owner, attr=str(name))
            | ast.Subscript(value=owner, slice=ast.Constant(value=str(name)))
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=str(name)), *_])
            | ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[owner, ast.Constant(value=str(name)), *_])
        ):
            return owner, name
    return None


def _last_name(node: ast.AST) -> str | None:
    return getattr(node, "id", None) or getattr(node, "attr", None)
