"""The document that `show --json` prints. Other programs rely on these fields: add, but never rename."""

import json
from collections.abc import Iterable
from typing import Any

import msgspec

from workbench.model.kernel import Kernel
from workbench.model.units import to_microseconds
from workbench.reports.data import RunReport, TunedKernel

SCHEMA = 1


def render_json(reports: Iterable[RunReport]) -> str:
    return json.dumps({"schema": SCHEMA, "runs": [_run(report) for report in reports]}, indent=1)


def _run(report: RunReport) -> dict[str, Any]:
    info = report.info
    return {
        "id": report.id,
        "name": info.name,
        "origin": info.origin,
        "note": info.note,
        "rank": info.rank,
        "device": info.device.name if info.device else None,
        "steps": len(info.steps) or None,
        "step_time_us": to_microseconds(info.step_time_ns),
        "step_time_source": info.step_time_source,
        "kernel_launches": info.kernel_launches,
        "kernel_time_us": to_microseconds(info.kernel_time_ns),
        "device_busy_us": to_microseconds(info.device_busy_ns),
        "kernels": [_kernel(kernel) for kernel in report.kernels],
        "memory": msgspec.to_builtins(info.memory),
        "tuning": [_tuned(tuned) for tuned in report.tuning],
        "findings": [],
        "warnings": info.warnings,
        "repairs": info.repairs,
        "versions": info.versions,
        "error": info.error,
    }


def _kernel(kernel: Kernel) -> dict[str, Any]:
    return {
        "name": kernel.name,
        "short_name": kernel.short_name,
        "category": kernel.category,
        "calls": kernel.calls,
        "total_us": to_microseconds(kernel.total_ns),
        "bytes": kernel.bytes,
        "gb_per_s": None if kernel.gb_per_s is None else float(f"{kernel.gb_per_s:.6g}"),
        "flops": kernel.flops,
        "source": kernel.source.label if kernel.source else None,
        "module": kernel.module,
        "config": kernel.config,
    }


def _tuned(tuned: TunedKernel) -> dict[str, Any]:
    return {
        "name": tuned.kernel.name,
        "verdict": tuned.outcome.verdict,
        "before_us": to_microseconds(tuned.outcome.before_ns),
        "after_us": to_microseconds(tuned.outcome.after_ns),
        "config": tuned.outcome.config,
        "trials": tuned.trials,
        "reason": tuned.outcome.reason,
    }
