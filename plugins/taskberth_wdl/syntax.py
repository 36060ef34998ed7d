"""WDL expressions and types as canonical data: all that they mean, and none of their layout."""

from collections.abc import Iterator

from WDL import Expr, Type

from taskberth_wdl.miniwdl_private import dedent

_MEANINGFUL_ATTRIBUTES = ("name", "member", "function_name", "value", "options")


def descendants(expr: Expr.Base) -> Iterator[Expr.Base]:
    stack = [expr]
    while stack:
        yield (node := stack.pop())
        stack += (child for child in node.children if isinstance(child, Expr.Base))


def identifiers(expr: Expr.Base) -> Iterator[Expr.Ident]:
    return (node for node in descendants(expr) if isinstance(node, Expr.Ident))


def members_read(expr: Expr.Base, name: str) -> Iterator[str | None]:
    """Each member of a named struct that an expression reads; None where it takes the whole."""

    def is_the_struct(node: Expr.Base) -> bool:
        while isinstance(node, Expr.Get) and not node.member:
            node = node.expr
        return isinstance(node, Expr.Ident) and node.name == name

    if is_the_struct(expr):
        yield None
    elif isinstance(expr, Expr.Get) and is_the_struct(expr.expr):
        yield expr.member
    else:
        for child in expr.children:
            if isinstance(child, Expr.Base):
                yield from members_read(child, name)


def canonical(expr: object, dedent_command: bool = True) -> object:
    if not isinstance(expr, Expr.Base):
        return expr
    children: list[object] = list(expr.children)
    if isinstance(expr, Expr.TaskCommand) and dedent_command:
        children = dedent(expr.parts)
    elif isinstance(expr, Expr.TaskCommand):
        children = list(expr.parts)
    elif isinstance(expr, Expr.String):
        children = list(expr.parts[1:-1])  # without its quotes
    elif isinstance(expr, Expr.Struct):
        children = [*expr.members, canonical_type(expr.type), *children]
    attributes = [getattr(expr, name, None) for name in _MEANINGFUL_ATTRIBUTES]
    return [type(expr).__name__, *attributes, *map(canonical, children)]


def canonical_type(wdl_type: Type.Base) -> object:
    """A struct is its members in order, whatever its name."""
    names = list(getattr(wdl_type, "members", None) or ())
    flags = wdl_type.optional, getattr(wdl_type, "nonempty", False)
    return [type(wdl_type).__name__, *flags, *names, *map(canonical_type, wdl_type.parameters)]


def holds_paths(wdl_type: Type.Base) -> bool:
    is_path = isinstance(wdl_type, Type.File | Type.Directory)
    return is_path or any(map(holds_paths, wdl_type.parameters))
