"""The changes worth trying, as data, and when each applies."""

from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from string import Template
from typing import Any, Literal

import msgspec

from workbench.model.changes import SETTINGS_KIND, Change, Settings
from workbench.model.toml_file import read_toml
from workbench.model.traits import Trait
from workbench.resources import resource_path

FUNCTIONS = ("torch.set_num_threads", "torch.set_float32_matmul_precision")
_INDUCTOR = "torch._inductor.config"


class Entry(msgspec.Struct, forbid_unknown_fields=True):
    """A change, and when it applies. docs/optimize.md describes the fields."""

    name: str
    settings: Settings = {}
    summary: str = ""
    device: Literal["cuda", "cpu"] | None = None
    lossy: bool = False
    needs: str | list[str] = []
    unless: list[str] = []
    brings: list[str] = []
    group: str = ""
    findings: list[str] = []
    likely: bool = False
    acts_on: list[str] = []
    gain: float = 0.0  # a guess at the share of that time which it saves; it decides only the order
    cost: float = 1.0  # its compile time, against the default's
    saves_memory: Literal["free", "recompute", "last", "wins_time"] | None = None
    frees: list[Literal["gradients", "activations", "other"]] = []  # the roles whose memory it can shrink
    redraws: bool = False
    kind: str = SETTINGS_KIND
    options: dict[str, Any] = {}
    risk: str = ""
    by_hand: str = ""

    @property
    def needed(self) -> list[str]:
        listed = [self.needs] if isinstance(self.needs, str) else self.needs
        is_compilers = any(name.startswith(("torch._inductor", "torch._dynamo")) for name in self.settings)
        return [*listed, "compiled"] if is_compilers else listed

    def applies(self, traits: Collection[str]) -> bool:
        return all(name in traits for name in self.needed) and not any(name in traits for name in self.unless)

    def change(self, cores: int, traits: Mapping[str, Trait] | None = None) -> Change:
        """The first trait that it needs gives the line for `by_hand`, and the values of options such as "$count"."""
        trait = (traits or {}).get(next(iter(self.needed), ""), Trait())
        if self.kind == SETTINGS_KIND:
            counts: dict[object, int] = {"cores": cores, "cores/2": max(1, cores // 2)}
            values = {name: counts.get(value, value) for name, value in self.settings.items()}
            options: dict[str, Any] = {"values": values}
            by_hand = "; ".join(
                f"{name}({value!r})" if name in FUNCTIONS else f"{name} = {value!r}" for name, value in values.items()
            )
            return Change(self.name, self.kind, options, self.summary, self.lossy, self.risk, by_hand)
        filled = {f"${name}": value for name, value in trait.values.items()}
        options = {name: filled.get(str(value), value) for name, value in self.options.items()}
        summary, by_hand = (Template(text).safe_substitute(trait.values) for text in (self.summary, self.by_hand))
        return Change(self.name, self.kind, options, summary, self.lossy, self.risk, by_hand, trait.line)


class _File(msgspec.Struct, forbid_unknown_fields=True):
    candidate: list[Entry]


def full_name(setting: str) -> str:
    """A bare name is one of Inductor's, as in torch.compile's `options`."""
    return setting if setting.startswith("torch.") else f"{_INDUCTOR}.{setting}"


def read_entries(path: Path) -> list[Entry]:
    entries = read_toml(path, _File, "candidates", "docs/optimize.md gives the form.").candidate
    for entry in entries:
        entry.settings = {full_name(name): value for name, value in entry.settings.items()}
    return entries


@cache
def bundled_entries() -> list[Entry]:
    return read_entries(resource_path("candidates.toml"))


def entries_for(device_type: str, traits: Collection[str]) -> list[Entry]:
    """Those that apply to the script as it is, or once another change has been made."""
    entries = [entry for entry in bundled_entries() if entry.device in (None, device_type)]
    later = [{*traits, *entry.brings} for entry in entries if entry.brings and entry.applies(traits)]
    return [entry for entry in entries if any(map(entry.applies, [traits, *later]))]
