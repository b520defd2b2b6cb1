"""Lists a crate's public API from rustdoc's JSON, one promise to a line.

A change that can break a caller takes a line away or alters it, and a compatible addition only adds lines. So the line
of an exhaustive struct or enum names all its members, and that of a trait names what must be implemented.
"""

from __future__ import annotations

from collections.abc import Iterator

from signatures import Json, Signatures, kind_of

# The crate of ours whose types the library exports again.
OWN_CRATE = "skillcell_needs"
# The crate that defines an item, and its name there.
Origin = tuple[str, str]

# Traits that only the compiler uses, and the schemas, which are no part of the stable API.
UNLISTED_TRAITS = (
    "std::marker::Freeze",
    "std::marker::StructuralPartialEq",
    "std::marker::UnsafeUnpin",
    "std::ops::Drop",
    "utoipa::",
)


def is_exhaustive(item: Json) -> bool:
    return "non_exhaustive" not in item["attrs"]


class Listing:
    """rustdoc has already left out what is private or `#[doc(hidden)]`.

    With `only`, it lists just the items that another crate exports again, under the names that they have there.
    """

    def __init__(self, crate: Json, only: dict[Origin, str] | None = None) -> None:
        self.crate, self.index = crate, crate["index"]
        self.foreign: list[str] = []
        self.borrowed: dict[int, str] = {}
        self.exported = dict(self.exports(self.index[str(crate["root"])], ""))
        if only is not None:
            by_origin = {self.origin(item["id"]): item for item in self.exported.values()}
            self.exported, self.foreign = {name: by_origin[origin] for origin, name in only.items()}, []
        self.write = Signatures(crate, {item["id"]: name for name, item in self.exported.items()} | self.borrowed)

    def origin(self, item_id: int) -> Origin:
        parts = self.crate["paths"][str(item_id)]["path"]
        return parts[0], parts[-1]

    def from_own_crate(self) -> dict[Origin, str]:
        return {self.origin(item_id): name for item_id, name in self.borrowed.items()}

    def items(self, ids: Json) -> list[Json]:
        return [self.index[str(each)] for each in ids if each is not None]

    def exports(self, module: Json, prefix: str) -> Iterator[tuple[str, Json]]:
        for item in self.items(module["inner"]["module"]["items"]):
            name, use = item["name"], item["inner"].get("use")
            if use and str(use["id"]) not in self.index:
                if self.origin(use["id"])[0] == OWN_CRATE:
                    self.borrowed[use["id"]] = prefix + use["name"]
                else:
                    self.foreign.append(f"{prefix}{use['name']}: use {use['source']}")
                continue
            if use:
                name, item = use["name"], self.index[str(use["id"])]
            if "module" in item["inner"]:
                yield from self.exports(item, prefix if use and use["is_glob"] else f"{prefix}{name}::")
            else:
                yield prefix + name, item

    def lines(self) -> list[str]:
        own = [f"{name}: {line}" for name, item in self.exported.items() for line in self.describe(item)]
        return sorted({*own, *self.foreign})

    def describe(self, item: Json) -> Iterator[str]:
        kind, content = kind_of(item["inner"])
        if kind == "struct":
            yield from self.fields(f"struct{self.generics(content)}", "", item)
        elif kind == "enum":
            yield from self.variants(item)
        elif kind == "trait":
            yield from self.trait(content)
        else:
            yield self.member(item)
        for block in self.items(content.get("impls", content.get("implementations", []))):
            yield from self.implementation(block["inner"]["impl"])

    def generics(self, content: Json) -> str:
        return self.write.parameters(content["generics"]) + self.write.where(content["generics"])

    def fields(self, heading: str, prefix: str, item: Json) -> Iterator[str]:
        """Of a struct or a variant."""
        _, content = kind_of(item["inner"])
        _, shape = kind_of(content["kind"])
        if isinstance(shape, dict):
            fields, has_private = self.items(shape["fields"]), shape["has_stripped_fields"]
        else:
            fields, has_private = self.items(shape or []), None in (shape or [])
        if not is_exhaustive(item):
            yield f"{heading}, non_exhaustive"
        elif has_private:
            yield f"{heading}, with private fields"
        else:
            yield f"{heading} {{{', '.join(sorted(field['name'] for field in fields))}}}"
        for field in fields:
            yield f"field {prefix}{field['name']}: {self.write.type(field['inner']['struct_field'])}"

    def variants(self, item: Json) -> Iterator[str]:
        enum = item["inner"]["enum"]
        variants = self.items(enum["variants"])
        names = ", ".join(variant["name"] for variant in variants)
        yield f"enum{self.generics(enum)}" + (f" {{{names}}}" if is_exhaustive(item) else ", non_exhaustive")
        for variant in variants:
            yield from self.fields(f"variant {variant['name']}", f"{variant['name']}.", variant)

    def trait(self, trait: Json) -> Iterator[str]:
        members = self.items(trait["items"])
        required = sorted(each["name"] for each in members if not each["inner"].get("function", {}).get("has_body"))
        yield f"trait{self.generics(trait)}: {self.write.bounds(trait['bounds'])}, requires {{{', '.join(required)}}}"
        if trait["is_dyn_compatible"]:
            yield "dyn compatible"
        yield from map(self.member, members)

    def implementation(self, block: Json) -> Iterator[str]:
        if block["is_negative"] or block["blanket_impl"]:
            return
        start, members = f"impl{self.write.parameters(block['generics'])}", self.items(block["items"])
        end = self.write.type(block["for"]) + self.write.where(block["generics"])
        if block["trait"] is None:
            prefix = f"{start} {end}: " if "<" in end else ""
            yield from (prefix + self.member(member) for member in members)
        elif not self.write.name(block["trait"]).startswith(UNLISTED_TRAITS):
            types = "".join(f"; {self.member(member)}" for member in members if "assoc_type" in member["inner"])
            yield f"{start} {self.write.path(block['trait'])} for {end}{types}"

    def member(self, item: Json) -> str:
        kind, content = kind_of(item["inner"])
        if kind == "function":
            return self.write.function(item["name"], content)
        if kind in ("assoc_const", "constant"):
            return f"const {item['name']}: {self.write.type(content['type'])}"
        if kind in ("assoc_type", "type_alias"):
            value = f" = {self.write.type(content['type'])}" if content["type"] else ""
            return f"type {item['name']}{self.generics(content)}{value}"
        raise ValueError(f"Teach {__file__} to list the {kind} {item['name']}.")
