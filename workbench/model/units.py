"""Numbers as people read them. An unknown value is shown as a dash, never as 0."""

UNKNOWN = "–"

_TIME_UNITS = ((1e9, "s"), (1e6, "ms"), (1e3, "µs"), (1.0, "ns"))
_BYTE_UNITS = ((2.0**40, "TiB"), (2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B"))


def _scaled(value: float | None, units: tuple[tuple[float, str], ...]) -> str:
    if value is None:
        return UNKNOWN
    size, unit = next((pair for pair in units if abs(value) >= pair[0]), units[-1])
    scaled = value / size
    decimals = 0 if size == 1 else 1 if abs(scaled) >= 100 else 2
    return f"{scaled:,.{decimals}f} {unit}"


def format_time(nanoseconds: float | None) -> str:
    if abs(nanoseconds or 0) >= 1000 and (microseconds := to_microseconds(nanoseconds)):
        nanoseconds = round(microseconds * 1000, 0)  # as JSON has it, so that both round the same way
    return _scaled(nanoseconds, _TIME_UNITS)


def format_clock(seconds: float) -> str:
    """Time since a start, as hours, minutes and seconds."""
    minutes, second = divmod(int(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{second:02}"


def format_bytes(count: float | None) -> str:
    return _scaled(count, _BYTE_UNITS)


def format_bandwidth(gb_per_s: float | None) -> str:
    """Decimal gigabytes, as data sheets give them."""
    if gb_per_s is None:
        return UNKNOWN
    if 0 < gb_per_s < 1:
        return f"{gb_per_s * 1e3:.3g} MB/s" if 1e-3 <= gb_per_s < 0.9995 else f"{gb_per_s:.2g} GB/s"
    return f"{gb_per_s:,.{0 if gb_per_s >= 100 else 1}f} GB/s"


def format_flop_rate(tflops: float | None) -> str:
    if tflops is None:
        return UNKNOWN
    value, unit = (tflops, "TFLOP/s") if tflops >= 1 else (tflops * 1e3, "GFLOP/s")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def format_share(fraction: float | None) -> str:
    return UNKNOWN if fraction is None else f"{fraction:.1%}"


def to_microseconds(nanoseconds: float | None) -> float | None:
    return None if nanoseconds is None else round(float(nanoseconds) / 1000, 3)


def format_rate(per_second: float) -> str:
    return f"{per_second:,.0f}" if per_second >= 100 else f"{per_second:.3g}"
