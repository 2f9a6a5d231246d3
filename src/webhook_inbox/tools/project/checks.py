"""Finds mistakes in the handlers without running them.

`check` raises for what cannot work. `likely_mistakes` only warns, since what it finds may be meant.
"""

import ast
import inspect
import os
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from webhook_inbox import payload
from webhook_inbox.api.app import App, Route
from webhook_inbox.api.match import Cue
from webhook_inbox.catch_up.checks import listing_mistakes
from webhook_inbox.config import Config, Source
from webhook_inbox.errors import ConfigError
from webhook_inbox.model import signals
from webhook_inbox.processor.invoke import schemas
from webhook_inbox.tools.project import Project
from webhook_inbox.units import span

Function = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

# Calls with these names start work that goes on after the call has returned.
_GIVE_A_FUTURE = {"submit", "map", "run_in_executor", "run_coroutine_threadsafe", "gather", "call_later", "call_at"}
_GIVE_A_TASK = {"create_task", "ensure_future"}
_THREADS = {"Thread", "Timer", "Process"}


def check(app: App, config: Config, environments: Collection[Config] = ()) -> None:
    """Raise one ConfigError with a line for each way in which the handlers do not fit `config`.

    An `@app.catch_up` function is accepted if `config` or any of the `environments` uses it.
    """
    mistakes = [mistake for route in app.routes for mistake in _mistakes(route, config)]
    mistakes += _rates_without_tenants(app, config)
    mistakes += listing_mistakes(app, config, environments)
    if mistakes:
        raise ConfigError("\n".join(dict.fromkeys(mistakes)))


def _rates_without_tenants(app: App, config: Config) -> Iterator[str]:
    """A handler's routes share its `tenant_rate`, so it is enough that one of their sources has tenants."""
    with_tenants = config.with_tenants()
    in_use = {route.limits_key for route in app.routes if route.source in with_tenants}
    for route in app.routes:
        if app.limits_of(route).tenant_interval and route.limits_key not in in_use:
            yield f'{route.label}: tenant_rate needs tenants. Set `tenants` for "{route.source}" in inbox.toml.'


def _mistakes(route: Route, config: Config) -> Iterator[str]:
    schema = schemas.schema_for(route)
    try:
        source = config.source(route.source)
        if route.entity:
            payload.check_path(route.entity.path)
    except (ConfigError, ValueError) as error:
        yield f"{route.label}: {error}"
        return
    if source.keep:
        yield from _fields_dropped_by_keep(route, schema, source)
    for option, cues in {"cancel_on": route.cancel_on, "wait_for": route.wait_for}.items():
        yield from (
            f"{route.label}: {option}: {mistake}" for cue in cues if (mistake := _mistake_in(cue, source, config))
        )
    if route.wait_for and (awaited := config.sources.get(route.wait_for[0].source)):
        whole_for = max(signals.whole_for(route.wait_max), awaited.whole_for)
        if route.delay > route.wait_max + whole_for:
            yield (
                f'{route.label}: the awaited event of "{awaited.name}" stays whole for only {span(whole_for)}, so it '
                "would be gone when the delay ends. Shorten the delay, or raise wait_max."
            )


def _mistake_in(cue: Cue, own: Source, config: Config) -> str | None:
    try:
        source = config.source(cue.source)
        payload.check_path(cue.path)
    except (ConfigError, ValueError) as error:
        return str(error)
    if bool(source.tenants) != bool(own.tenants):
        return (
            f'an event counts only within its tenant, and only one of "{own.name}" and "{source.name}" has tenants. '
            "Set `tenants` for both in inbox.toml, or for neither."
        )
    if source.keep and not payload.covers(source.keep, cue.path):
        return f'`keep` of source "{source.name}" drops "{cue.path}", which is its entity. Add it to `keep`.'
    return None


def _fields_dropped_by_keep(route: Route, schema: schemas.Schema | None, source: Source) -> Iterator[str]:
    """Yield a message for each field that the handler needs and the source's `keep` leaves out."""
    shape = schema.adapter.json_schema() if schema else {}
    needs = dict.fromkeys(_required(shape, shape.get("$defs", {})), "its model requires")
    if route.entity:
        needs[route.entity.path] = "is its entity"
    for path, why in needs.items():
        parent = path.rpartition(".")[0].removesuffix(".*")
        is_parent_reported = parent in needs and not payload.covers(source.keep, parent)
        if not payload.covers(source.keep, path) and not is_parent_reported:
            yield f'{route.label}: `keep` of source "{source.name}" drops "{path}", which {why}. Add it to `keep`.'


def _required(schema: dict[str, Any], definitions: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Yield the dotted path of each field that a model's JSON schema requires."""
    options = [each for each in schema.get("anyOf", ()) if each != {"type": "null"}]
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        # A model may contain itself, so each definition is followed only once.
        others = {other: definitions[other] for other in definitions if other != name}
        yield from _required(definitions.get(name, {}), others, prefix)
    elif isinstance(schema.get("items"), dict):
        yield from _required(schema["items"], definitions, f"{prefix}*.")
    elif len(options) == 1:
        yield from _required(options[0], definitions, prefix)
    for name in schema.get("required", ()):
        yield prefix + name
        yield from _required(schema["properties"][name], definitions, f"{prefix}{name}.")


def likely_mistakes(app: App, project: Project) -> list[str]:
    """Return a warning for each likely mistake. The handlers must already have been imported.

    All of src/processor is read. Other code of the user's is read only if the handlers imported it.
    """
    imported = {getattr(module, "__file__", None) for module in list(sys.modules.values())}
    files = [
        file
        for file in project.source_files()
        if str(file.resolve()) in imported or file.is_relative_to(project.handlers_folder)
    ]
    coroutines = {node.name for file in files for node in _nodes(file) if isinstance(node, ast.AsyncFunctionDef)}
    found = [
        f"{os.path.relpath(file, project.root)}:{line}: nothing waits for {what}. The event can be done before it "
        "has ended, and its error fails nothing. If the handler's work depends on it, wait for it."
        for file in files
        for line, what in sorted(set(_dropped_work(file, coroutines)))
    ]
    return list(dict.fromkeys([*found, *_shared_steps(app), *_hidden_models(app)]))


@cache
def _nodes(file: Path) -> list[ast.AST]:
    with suppress(SyntaxError, ValueError, OSError):  # If the handlers import this file, that import reports the error.
        return list(ast.walk(ast.parse(file.read_bytes())))
    return []


def _name(call: ast.AST | None) -> str | None:
    """Return the last name of the function that is called, such as "submit" for `pool.submit(work)`."""
    match call:
        case ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name)):
            return name
    return None


def _dropped_work(file: Path, coroutines: set[str]) -> Iterator[tuple[int, str]]:
    """Yield the line and a description of each call that starts work and does not wait for it.

    Only calls inside functions count, since no attempt is running at import. `coroutines` names the user's async
    functions.
    """
    if any(isinstance(node, ast.Call) and ast.unparse(node.func) == "asyncio.run" for node in _nodes(file)):
        coroutines = set()  # `asyncio.run` makes a loop of its own, whose tasks the inbox does not wait for.
    for function in (node for node in _nodes(file) if isinstance(node, Function)):
        nodes = list(ast.walk(function))
        for call in _unused_calls(nodes):
            if _name(call) in _GIVE_A_FUTURE and call.args:
                yield call.lineno, f"what {_name(call)}() starts"
            elif _is_unwatched_task(call, coroutines):
                yield call.lineno, "this task"
            elif _starts_a_dropped_thread(call, nodes):
                yield call.lineno, "what start() starts"


def _unused_calls(function: list[ast.AST]) -> Iterator[ast.Call]:
    """Yield the calls whose result the function never reads."""
    read = {node.id for node in function if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)}
    shared = {name for node in function if isinstance(node, ast.Global | ast.Nonlocal) for name in node.names}
    for node in function:
        match node:
            case ast.Expr(value=ast.Call() as call) | ast.Expr(value=ast.ListComp(elt=ast.Call() as call)):
                yield call
            case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call() as call) if name not in read | shared:
                yield call
            case ast.Lambda(body=ast.Call() as call) if _name(call) == "start":
                yield call


def _is_unwatched_task(call: ast.Call, coroutines: set[str]) -> bool:
    """Return whether `call` starts a task that nothing waits for.

    The inbox waits for a task that runs the user's own coroutine, and a `TaskGroup` waits for the tasks that it starts.
    """
    if _name(call) not in _GIVE_A_TASK or not call.args or _name(call.args[0]) in {*coroutines, "once"}:
        return False
    return isinstance(call.func, ast.Name) or any(word in ast.unparse(call.func) for word in ("asyncio", "loop"))


def _starts_a_dropped_thread(call: ast.Call, function: list[ast.AST]) -> bool:
    match call.func:
        case ast.Attribute(attr="start", value=ast.Call() as made):
            return _name(made) in _THREADS
        case ast.Attribute(attr="start", value=ast.Name(id=variable)):
            return _is_only_started(variable, function)
    return False


def _is_only_started(variable: str, function: list[ast.AST]) -> bool:
    """Return whether the variable holds a new thread, which the function neither joins nor hands on."""
    is_thread = False
    other_uses = 0
    for node in function:
        match node:
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if name == variable:
                is_thread = _name(value) in _THREADS
            case ast.Name(id=name, ctx=ast.Load()) if name == variable:
                other_uses += 1
            case ast.Attribute(attr="start" | "daemon", value=ast.Name(id=name)) if name == variable:
                other_uses -= 1
    return is_thread and not other_uses


def _shared_steps(app: App) -> Iterator[str]:
    """Yield a warning for each keyed step whose name several handlers use without `across_handlers`.

    Only each handler's own function is read, and not the functions that it calls.
    """
    handlers = defaultdict[tuple[str, str], set[str]](set)
    unshared = set[tuple[str, str]]()
    for route in app.routes:
        for name, options in _keyed_steps(route):
            step = name, "any source" if "across_sources" in options else route.source
            handlers[step].add(route.handler)
            if "across_handlers" not in options:
                unshared.add(step)
    for name, source in sorted(step for step in unshared if len(handlers[step]) > 1):
        yield (
            f"The handlers {' and '.join(sorted(handlers[name, source]))} each have a step {name!r} with a step key, "
            f"so the second to reach a step key of {source} fails. If they do different work, rename one of the steps. "
            "If it is the same, pass across_handlers=True to each."
        )


def _keyed_steps(route: Route) -> Iterator[tuple[str, set[str | None]]]:
    """Yield the name and the keyword names of each `event.once` call that has a literal name and a key."""
    code = getattr(_innermost(route.function), "__code__", None)
    if code is None:
        return
    for function in _nodes(Path(code.co_filename)):
        if isinstance(function, Function) and _first_line(function) == code.co_firstlineno:
            for node in ast.walk(function):
                match node:
                    case ast.Call(func=ast.Attribute(attr="once"), args=[ast.Constant(str(name)), *_]):
                        options = {each.arg for each in node.keywords if ast.unparse(each.value) != "False"}
                        if "key" in options:
                            yield name, options


def _first_line(function: Function) -> int:
    if isinstance(function, ast.Lambda) or not function.decorator_list:
        return function.lineno
    return function.decorator_list[0].lineno


def _innermost(function: Any) -> Any:
    if isinstance(function, partial):
        function = function.func
    return inspect.unwrap(function)


def _hidden_models(app: App) -> Iterator[str]:
    """Yield a warning for each handler whose decorator hides its `Event[Model]` annotation."""
    for route in app.routes:
        if not schemas.schema_for(route):
            for inner in _enclosed(route.function, seen=set()):
                with suppress(Exception):  # Most enclosed functions are not handlers, and `schema_for` raises.
                    if schemas.schema_for(route._replace(function=inner)):
                        yield (
                            f"{inner.__name__} takes Event[Model], but its decorator hides that, so no payload is "
                            f"validated. Put @functools.wraps on the decorator's {route.label}."
                        )


def _enclosed(function: Any, seen: set[object]) -> Iterator[Any]:
    """Yield the functions that a wrapper holds in its closure or its attributes, at any depth."""
    function = _innermost(function)
    held = list(getattr(function, "__dict__", {}).values())
    for cell in getattr(function, "__closure__", None) or ():
        with suppress(ValueError):  # Reading a closure's variable raises if it has no value yet.
            held.append(cell.cell_contents)
    for inner in filter(inspect.isfunction, held):
        if inner not in seen:
            seen.add(inner)
            yield inner
            yield from _enclosed(inner, seen)
