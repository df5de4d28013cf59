"""The tuner's options."""

import re
from typing import Any

from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QSpinBox

from workbench.model.errors import InputError
from workbench.tuning.strategies import DEFAULT_STRATEGY, STRATEGIES
from workbench.ui.widgets.text import Bar, Label, plain_tooltip

SPACE_EXAMPLE = "BLOCK=256,512 num_warps=4,8"
_KNOB = re.compile(r"([A-Za-z_]\w*)\s*=\s*(\d+(?:\s*,\s*\d+)*)[\s;,]*")


def parse_space(text: str) -> dict[str, list[int]] | None:
    space: dict[str, list[int]] = {}
    rest = text.strip()
    while rest:
        knob = _KNOB.match(rest)
        if knob is None:
            raise InputError(f"The space cannot be read at “{rest}”. Write it like {SPACE_EXAMPLE}.")
        space[knob[1]] = sorted({*space.get(knob[1], []), *map(int, knob[2].split(","))})
        rest = rest[knob.end() :]
    return space or None


class OptionsBar(Bar):
    def __init__(self) -> None:
        super().__init__()
        self.budget = QSpinBox(maximum=86_400, suffix=" s")
        self.budget.setSpecialValueText("no limit")
        self.strategy = QComboBox()
        self.strategy.addItems(list(STRATEGIES))
        self.strategy.setCurrentText(DEFAULT_STRATEGY)
        self.pattern = QLineEdit(placeholderText="all, or a regex")
        self.space = QLineEdit(placeholderText=SPACE_EXAMPLE)
        self.space.setToolTip(
            plain_tooltip("The values to try for a hand-written kernel, instead of its own autotune list.")
        )
        self.bitwise = QCheckBox("Bitwise")
        self.bitwise.setToolTip("Keep only configs whose outputs are identical to the original’s.")
        fields = (
            ("Budget", self.budget, 0),
            ("Strategy", self.strategy, 0),
            ("Kernels", self.pattern, 2),
            ("Space", self.space, 3),
        )
        for title, widget, stretch in fields:
            self.row.addWidget(Label(title, "muted"))
            self.row.addWidget(widget, stretch)
            self.row.addSpacing(4)
        self.row.addWidget(self.bitwise)

    def options(self) -> dict[str, Any]:
        """The fields of TuneOptions."""
        return {
            "kernel_pattern": self.pattern.text().strip() or None,
            "budget_s": self.budget.value() or None,
            "strategy": self.strategy.currentText(),
            "bitwise": self.bitwise.isChecked(),
            "space": parse_space(self.space.text()),
        }
