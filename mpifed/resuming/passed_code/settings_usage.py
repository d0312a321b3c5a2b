"""Working out from their source which members of a script's settings its functions read.

An object of settings is followed from holder to holder, by names alone. A holder is one of these strings:

    "Net.__init__ settings"    a variable, with its function
    "settings"                 an attribute or an entry of that name, of any object
    "Net(0)", "Net(settings)"  an argument of a call, by its position or its keyword
    "self of Net"              an instance of the class

In the package's example, the object flows from "Net(0)" to "Net.__init__ settings" and on to "settings", of which
`forward` reads `gain`. Where the track is lost, as in a loop over the object or a call of a library, all members count.
"""

import ast
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

_COPYING_FUNCTIONS = {"copy", "deepcopy"}
_HARMLESS_FUNCTIONS = {"print", "isinstance", "hasattr"}
_WAYS_TO_READ_ANY_MEMBER = {"vars", "asdict", "astuple", "getattr", "__dict__"}

_Parents = Mapping[ast.AST, ast.AST]


class _MemberAccess(NamedTuple):
    owner: ast.AST
    member: str


class SettingsUsage:
    """What some functions do with each holder: which members they read, and where they pass its object on."""

    def __init__(self) -> None:
        self._lacks_a_source = False
        self._members_read: dict[str, set[str]] = defaultdict(set)
        self._flows_to: dict[str, set[str]] = defaultdict(set)
        self._used_whole: set[str] = set()
        self._mentioned: set[str] = set()
        self._known_arguments: set[str] = set()
        self._names_read: set[str | None] = set()

    def learn_from(self, trees: Sequence[ast.AST], function: str) -> None:
        """Take in the source of the function with that qualified name. One without a source might read anything."""
        if not trees:
            self._lacks_a_source = True
        for tree in trees:
            if isinstance(tree, ast.FunctionDef):
                self._learn_parameters(tree, function)
            self._learn_body(tree, function)

    def members_read(self, holder: str | None, cls: type) -> frozenset[str] | None:
        """Return the members that are read of the instance of `cls` in a holder, or None if any may be."""
        if holder is None or holder not in self._mentioned or self._lacks_a_source:
            return None
        holders = self._reached_from({holder, *(_instance_of(base.__name__) for base in cls.__mro__)})
        if holders & self._used_whole or any(map(self._is_argument_to_a_library, holders)):
            return None

        members = frozenset(member for reached in holders for member in self._members_read[reached])
        if issubclass(cls, dict | tuple) and any(callable(getattr(cls, member, None)) for member in members):
            return None  # a method such as `values` reads them all
        return members

    def may_read(self, member: str) -> bool:
        """Return whether a member of that name may be read, of any object."""
        return self._lacks_a_source or bool(self._names_read & {member, *_WAYS_TO_READ_ANY_MEMBER})

    def _reached_from(self, holders: set[str]) -> set[str]:
        reached: set[str] = set()
        while holders:
            reached |= holders
            holders = {target for holder in holders for target in self._flows_to[holder]} - reached
        return reached

    def _is_argument_to_a_library(self, holder: str) -> bool:
        return holder.endswith(")") and holder not in self._known_arguments

    def _learn_parameters(self, definition: ast.FunctionDef, function: str) -> None:
        """Let the arguments of a call flow to the function's parameters."""
        owner = function.rpartition(".")[0].rpartition(".")[2]
        positional = [parameter.arg for parameter in (*definition.args.posonlyargs, *definition.args.args)]
        keyword_only = [parameter.arg for parameter in definition.args.kwonlyargs]
        is_static = "staticmethod" in map(_last_name, definition.decorator_list)
        is_method = owner not in ("", "<locals>") and not is_static
        if is_method and positional:
            self._flows_to[_instance_of(owner)].add(_variable(function, positional.pop(0)))

        parameter_at: dict[int | str, str] = dict(enumerate(positional))
        parameter_at.update({name: name for name in positional + keyword_only})
        callees = ["__init__", owner] if definition.name == "__init__" else [definition.name]
        for callee in callees:
            for place, parameter in parameter_at.items():
                argument = _argument(callee, place)
                self._known_arguments.add(argument)
                self._flows_to[argument].add(_variable(function, parameter))

    def _learn_body(self, tree: ast.AST, function: str) -> None:
        parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
        for node, parent in parents.items():
            holder = holder_of(node, function)
            if not holder:
                continue
            self._mentioned.add(holder)
            if _is_stored_to(node) and not isinstance(parent, ast.AugAssign):
                continue
            self._names_read |= {holder, _last_name(node)}
            self._learn_use(holder, node, parents, function)

    def _learn_use(self, holder: str, node: ast.AST, parents: _Parents, function: str) -> None:
        """Note what the surrounding expression does with the object that `node` gives."""
        parent = parents[node]
        grandparent = parents.get(parent, parent)

        # The grandparent comes first, so that `settings.get("gain")` reads `gain` and not `get`.
        for expression in (grandparent, parent):
            access = _member_access(expression)
            if access and access.owner is node and access.member != "__dict__":
                is_only_set = _is_stored_to(parent) and isinstance(grandparent, ast.Assign)
                if not is_only_set:
                    self._members_read[holder].add(access.member)
                return

        match parent:
            case ast.Call(func=callee, args=arguments) if node in arguments:
                if _last_name(callee) not in _HARMLESS_FUNCTIONS | _COPYING_FUNCTIONS:
                    self._flows_to[holder].add(_argument(_last_name(callee), arguments.index(node)))
            case ast.keyword(arg=str(keyword)) if isinstance(grandparent, ast.Call):
                self._flows_to[holder].add(_argument(_last_name(grandparent.func), keyword))
            case ast.Compare(ops=[ast.Is() | ast.IsNot()]):
                pass
            case ast.Compare(left=ast.Constant(value=str(member)), ops=[ast.In() | ast.NotIn()]):
                self._members_read[holder].add(member)
            case ast.Assign(targets=[target]) | ast.AnnAssign(target=target):
                self._learn_assignment(holder, holder_of(target, function))
            case ast.Tuple(elts=values) if len(_unpacking_targets(grandparent)) == len(values):
                target = _unpacking_targets(grandparent)[values.index(node)]  # type: ignore[arg-type]
                self._learn_assignment(holder, holder_of(target, function))
            case _:
                self._used_whole.add(holder)

    def _learn_assignment(self, source: str, target: str | None) -> None:
        if target is None:
            self._used_whole.add(source)
        else:
            self._flows_to[source].add(target)
            self._flows_to[target].add(source)


def holder_of(node: ast.AST, function: str) -> str | None:
    """Return the holder that an expression in that function names, if any. A copy stands for its original."""
    match node:
        case ast.Name(id=name):
            return _variable(function, name)
        case ast.Call(func=callee, args=[original]) if _last_name(callee) in _COPYING_FUNCTIONS:
            return holder_of(original, function)
    access = _member_access(node)
    return access.member if access else None


def _variable(function: str, name: str) -> str:
    return f"{function} {name}"


def _argument(callee: str | None, place: int | str) -> str:
    return f"{callee}({place})"


def _instance_of(class_name: str) -> str:
    return f"self of {class_name}"


def _member_access(node: ast.AST) -> _MemberAccess | None:
    """Recognize `x.name`, `x["name"]`, `x.get("name")`, `getattr(x, "name")` and `hasattr(x, "name")`."""
    match node:
        case (
            ast.Attribute(value=owner, attr=str(name))
            | ast.Subscript(value=owner, slice=ast.Constant(value=str(name)))
            | ast.Call(func=ast.Attribute(value=owner, attr="get"), args=[ast.Constant(value=str(name)), *_])
            | ast.Call(func=ast.Name(id="getattr" | "hasattr"), args=[owner, ast.Constant(value=str(name)), *_])
        ):
            return _MemberAccess(owner, name)
    return None


def _unpacking_targets(statement: ast.AST) -> list[ast.expr]:
    match statement:
        case ast.Assign(targets=[ast.Tuple(elts=targets)]):
            return targets
    return []


def _is_stored_to(node: ast.AST) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _last_name(node: ast.AST) -> str | None:
    """Return `deepcopy` for both `deepcopy` and `copy.deepcopy`."""
    return getattr(node, "id", None) or getattr(node, "attr", None)
