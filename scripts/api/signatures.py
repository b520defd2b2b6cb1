"""Writes the types, bounds and signatures of rustdoc's JSON as Rust, with no private module in any path."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

Json = Any


def kind_of(value: Json) -> tuple[str, Json]:
    """The name and content of one of rustdoc's enum values."""
    if isinstance(value, str):
        return value, None
    ((name, content),) = value.items()
    return name, content


def angled(parts: Iterable[str]) -> str:
    joined = ", ".join(parts)
    return f"<{joined}>" if joined else ""


class Signatures:
    """`names` has the public name of each exported item, by id. A form that it does not know is an error."""

    def __init__(self, crate: Json, names: dict[int, str]) -> None:
        self.paths = crate["paths"]
        self.names = names

    def name(self, path: Json) -> str:
        if path["id"] in self.names:
            return self.names[path["id"]]
        parts = self.paths[str(path["id"])]["path"]
        # The second part tells `io::Error` from `fmt::Error`. In other crates it is often a private module.
        start = ["std", *parts[1:-1][:1]] if parts[0] in ("alloc", "core", "std") else parts[:1]
        return "::".join([*start, parts[-1]])

    def path(self, path: Json) -> str:
        return self.name(path) + self.arguments(path["args"])

    def arguments(self, arguments: Json) -> str:
        if arguments is None:
            return ""
        if "parenthesized" in arguments:
            call = arguments["parenthesized"]
            return f"({self.types(call['inputs'])}){self.output(call['output'])}"
        given = arguments["angle_bracketed"]
        return angled([*map(self.argument, given["args"]), *map(self.constraint, given["constraints"])])

    def argument(self, argument: Json) -> str:
        kind, content = kind_of(argument)
        if kind == "type":
            return self.type(content)
        return str(content if kind == "lifetime" else content["expr"])

    def constraint(self, constraint: Json) -> str:
        kind, content = kind_of(constraint["binding"])
        if kind == "equality":
            return f"{constraint['name']} = {self.type(content['type'])}"
        return f"{constraint['name']}: {self.bounds(content)}"

    def bounds(self, bounds: Json) -> str:
        return " + ".join(sorted(map(self.bound, bounds)))

    def bound(self, bound: Json) -> str:
        kind, content = kind_of(bound)
        if kind == "outlives":
            return str(content)
        if kind == "use":
            return "use" + angled(kind_of(captured)[1] for captured in content)
        return ("?" if content["modifier"] == "maybe" else "") + self.path(content["trait"])

    def types(self, types: Json) -> str:
        return ", ".join(map(self.type, types))

    def output(self, output: Json) -> str:
        return f" -> {self.type(output)}" if output else ""

    def type(self, value: Json) -> str:
        kind, content = kind_of(value)
        if kind in ("generic", "primitive"):
            return str(content)
        if kind == "resolved_path":
            return self.path(content)
        if kind == "borrowed_ref":
            lifetime = f"{content['lifetime']} " if content["lifetime"] else ""
            return f"&{lifetime}{'mut ' * content['is_mutable']}{self.type(content['type'])}"
        if kind == "tuple":
            return f"({self.types(content)})"
        if kind == "slice":
            return f"[{self.type(content)}]"
        if kind == "array":
            return f"[{self.type(content['type'])}; {content['len']}]"
        if kind == "impl_trait":
            return f"impl {self.bounds(content)}"
        if kind == "dyn_trait":
            traits = sorted(self.path(each["trait"]) for each in content["traits"])
            return "dyn " + " + ".join([*traits, content["lifetime"]] if content["lifetime"] else traits)
        if kind == "qualified_path":
            return f"{self.type(content['self_type'])}::{content['name']}"
        raise ValueError(f"Teach {__file__} to write {value}.")

    def parameters(self, generics: Json) -> str:
        # Each `impl Trait` argument is a parameter too, and is written where it stands.
        named = [each for each in generics["params"] if not each["kind"].get("type", {}).get("is_synthetic")]
        return angled(map(self.parameter, named))

    def parameter(self, parameter: Json) -> str:
        kind, content = kind_of(parameter["kind"])
        if kind == "const":
            return f"const {parameter['name']}: {self.type(content['type'])}"
        bounds = " + ".join(content["outlives"]) if kind == "lifetime" else self.bounds(content["bounds"])
        default = f" = {self.type(content['default'])}" if content.get("default") else ""
        return f"{parameter['name']}{': ' if bounds else ''}{bounds}{default}"

    def where(self, generics: Json) -> str:
        predicates = sorted(map(self.predicate, generics["where_predicates"]))
        return f" where {', '.join(predicates)}" if predicates else ""

    def predicate(self, predicate: Json) -> str:
        kind, content = kind_of(predicate)
        if kind == "lifetime_predicate":
            return f"{content['lifetime']}: {' + '.join(content['outlives'])}"
        return f"{self.type(content['type'])}: {self.bounds(content['bounds'])}"

    def function(self, name: str, function: Json) -> str:
        """Without the names of its arguments, which a caller never writes."""
        words = "".join(f"{word} " for word in ("const", "async", "unsafe") if function["header"][f"is_{word}"])
        signature, generics = function["sig"], function["generics"]
        inputs = ", ".join("self: " * (each == "self") + self.type(type_) for each, type_ in signature["inputs"])
        start = f"{words}fn {name}{self.parameters(generics)}"
        return f"{start}({inputs}){self.output(signature['output'])}{self.where(generics)}"
