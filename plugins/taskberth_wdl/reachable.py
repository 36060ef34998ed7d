"""Every call that a workflow can reach, with the values that are known before it runs."""

from collections.abc import Collection, Iterator, Sequence
from typing import NoReturn

from WDL import Env, Error, Expr, StdLib, Tree, Value

from taskberth.plugin_api import Certainty, Finding, TaskRequest, rules
from taskberth_wdl.miniwdl_private import Values, runtime_overrides
from taskberth_wdl.runtime_section import Section, place_of
from taskberth_wdl.syntax import holds_paths, identifiers


def task_requests(
    target: Tree.Task | Tree.Workflow,
    inputs: Values,
    local_types: Collection[str],
    healthomics: bool = False,
) -> list[TaskRequest]:
    requests = []
    for names, scope, sections in _calls(_Scope(target, inputs), [], []):
        task = scope.owner
        assert isinstance(task, Tree.Task)
        section = Section(task, runtime_overrides(scope.inputs), scope.evaluate)
        reading = section.read(rules.Rules(task.name, local_types, healthomics))
        findings = [*reading.findings, *section.timeout()[1], *section.misspelt_keys()]
        scatters = [node for node in sections if isinstance(node, Tree.Scatter)]
        if scatters and rules.ORDER in section.keys:
            problem = "it has a fallback order and is called from a scatter"
            remedy = "That works here, but HealthOmics lists it as a limit"
            findings.append(
                Finding("note", "scatter", task.name, place_of(scatters[-1]), problem, remedy)
            )
        certainty: Certainty = "always" if not sections else "scattered"
        requests.append(
            TaskRequest(
                task=task.name,
                call=".".join(names) or task.name,
                place=section.place(rules.ORDER),
                certainty="conditional" if len(sections) > len(scatters) else certainty,
                profiles=reading.profiles,
                findings=findings,
                image=section.image(),
            )
        )
    return requests


def named_paths(
    target: Tree.Task | Tree.Workflow, inputs: Values
) -> Iterator[tuple[Value.File | Value.Directory, bool]]:
    """The files and folders known to go to a task, each with whether its call is sure to happen."""
    for _, scope, sections in _calls(_Scope(target, inputs), [], []):
        assert isinstance(scope.owner, Tree.Task)
        for decl in (*(scope.owner.inputs or ()), *scope.owner.postinputs):
            if holds_paths(decl.type) and (value := scope.declared(decl)):
                yield from ((path, not sections) for path in paths_in(value))


def paths_in(value: Value.Base) -> Iterator[Value.File | Value.Directory]:
    if isinstance(value, Value.File | Value.Directory):
        yield value
    for child in value.children:
        yield from paths_in(child)


class _NoFiles(StdLib.Base):
    def _devirtualize_filename(self, filename: str) -> NoReturn:
        raise Error.RuntimeError("files are read at run time")

    def _write(self, serialize: object) -> object:  # type: ignore[override]
        return self._devirtualize_filename


class _Scope:
    """A workflow or task with its inputs. Evaluates on demand, with miniwdl's own evaluator."""

    def __init__(
        self,
        owner: Tree.Task | Tree.Workflow,
        inputs: Values,
        caller: tuple[_Scope, Tree.Call] | None = None,
    ) -> None:
        self.owner, self.inputs, self._caller = owner, inputs, caller
        self._stdlib = _NoFiles(owner.effective_wdl_version)
        self._known: dict[str, Value.Base | None] = {}
        self._callees: dict[str, _Scope] = {}

    def evaluate(self, expr: Expr.Base) -> Value.Base | None:
        env: Values = Env.Bindings()
        for ident in identifiers(expr):
            if (value := self._referred(ident.referee, ident.name.split(".")[1:])) is None:
                return None
            env = env.bind(ident.name, value)
        try:
            return expr.eval(env, self._stdlib)
        except Error.RuntimeError:
            return None

    def callee(self, call: Tree.Call) -> _Scope:
        assert call.callee
        if call.name not in self._callees:
            inputs = self.inputs.enter_namespace(call.name)
            self._callees[call.name] = _Scope(call.callee, inputs, (self, call))
        return self._callees[call.name]

    def _referred(self, node: object, members: list[str]) -> Value.Base | None:
        """miniwdl names a struct's members, and a call's outputs, as if each were declared."""
        value = None
        if isinstance(node, Tree.Gather) and isinstance(node.section, Tree.Conditional):
            if (happens := self.evaluate(node.section.expr)) is not None:
                return self._referred(node.referee, members) if happens.value else Value.Null()
        elif isinstance(node, Tree.Decl):
            value = self.declared(node)
        elif isinstance(node, Tree.Call) and isinstance(node.callee, Tree.Workflow):
            # Pipelines keep their images and references in workflows that call nothing.
            output, *members = members
            for decl in node.callee.outputs or ():
                if decl.name == output and decl.expr and not isinstance(node, Tree.CallTry):
                    value = _coerced(self.callee(node).evaluate(decl.expr), decl)
        for member in members:
            value = value.value[member] if isinstance(value, Value.Struct) else None
        return value

    def declared(self, decl: Tree.Decl) -> Value.Base | None:
        if decl.name not in self._known:
            self._known[decl.name] = _coerced(self._given(decl), decl)
        return self._known[decl.name]

    def _given(self, decl: Tree.Decl) -> Value.Base | None:
        value: Value.Base | None = self.inputs.get(decl.name)
        if self._caller and (passed := self._caller[1].inputs.get(decl.name)):
            value = self._caller[0].evaluate(passed)
            if value is None:
                return None
        if value is not None and not (isinstance(value, Value.Null) and not decl.type.optional):
            return value
        if decl.expr:
            return self.evaluate(decl.expr)
        return Value.Null() if decl.type.optional else None


def _coerced(value: Value.Base | None, decl: Tree.Decl) -> Value.Base | None:
    try:
        return value and value.coerce(decl.type)
    except Error.RuntimeError, ValueError, FileNotFoundError:
        return None


def _calls(
    scope: _Scope,
    names: list[str],
    sections: list[Tree.WorkflowNode],
    body: Sequence[Tree.WorkflowNode] | None = None,
) -> Iterator[tuple[list[str], _Scope, list[Tree.WorkflowNode]]]:
    """Each call of a task, with what makes it uncertain: the scatters and conditions around it."""
    if isinstance(scope.owner, Tree.Task):
        yield names, scope, sections
        return
    for node in scope.owner.body if body is None else body:
        if isinstance(node, Tree.Call):
            optional = [node] if isinstance(node, Tree.CallTry) else []
            yield from _calls(scope.callee(node), [*names, node.name], [*sections, *optional])
        elif isinstance(node, Tree.WorkflowSection):
            condition = scope.evaluate(node.expr) if isinstance(node, Tree.Conditional) else None
            inner = sections if condition and condition.value else [*sections, node]
            yield from _calls(scope, names, inner, node.body)
