"""`workbench import` on a real trace tiled to 300 MB, against a bare json.load. With --huge, on 3 GB as well.

Targets: at most 0.75 of json.load's time and 500 MB; at 3 GB, no more time for each byte and under 2 GB; reopening
in under a fifth of the import. The import is the whole command, start-up included; json.load is the call alone.
"""

import argparse
import gzip
import json
import re
import tempfile
from pathlib import Path

from processes import fastest, measure, measure_call, print_table

RECORDING = Path(__file__).parent.parent / "fixtures" / "recordings" / "gpt2_train.trace.json.gz"
NUMBERED = re.compile(
    r'("ts": ?|"(?:correlation|id|[Ee]xternal id|Ev Idx|Python (?:parent )?id)": ?|ProfilerStep#)(\d+)'
)
OPEN_SESSION = "from pathlib import Path; from workbench.store.session import Session"


def tile(recording, out, size):
    """Repeats the events, in their own layout, with later times and new ids. Gives the number of kernel events."""
    text = gzip.decompress(recording.read_bytes()).decode()
    first = text.index("[", text.index('"traceEvents"')) + 1
    events, end = json.JSONDecoder().raw_decode(text, first - 1)
    parts = NUMBERED.split(text[first : end - 1].rstrip())
    numbers = list(map(int, parts[2::3]))
    span = int(max(event["ts"] + event.get("dur", 0) for event in events) - min(event["ts"] for event in events)) + 1
    ids = [number for key, number in zip(parts[1::3], numbers, strict=True) if '"ts"' not in key]
    id_span = max(ids) + 1
    shifts = [span if '"ts"' in key else id_span for key in parts[1::3]]
    copies = 0
    with out.open("w") as file:
        file.write(text[:first])
        while file.tell() < size:
            parts[2::3] = [str(number + copies * shift) for number, shift in zip(numbers, shifts, strict=True)]
            file.write("," * bool(copies) + "".join(parts))
            copies += 1
        file.write(text[end - 1 :])
    return copies * sum(event.get("cat", "").lower() == "kernel" for event in events)


def run_import(trace, session, kernels):
    session.unlink(missing_ok=True)
    measured = measure("-m", "workbench", "import", trace, "-o", session)
    if f"kernel launches {kernels:,}," not in measured.output:
        raise SystemExit(f"Expected {kernels:,} kernel launches, but: {measured.output}")
    return measured


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording", nargs="?", type=Path, default=RECORDING, help="a gzipped trace to tile")
    parser.add_argument("--huge", action="store_true")
    parser.add_argument("--repeats", type=int, default=3, help="of the 300 MB runs, taken in turn; the fastest counts")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        trace, session = Path(folder, "tiled.json"), Path(folder, "tiled.kwb")
        kernels = tile(options.recording, trace, 300e6)
        size = trace.stat().st_size
        rounds = [
            (
                measure_call("import json", "kept = json.load(open(sys.argv[1]))", trace),
                run_import(trace, session, kernels),
                measure_call(OPEN_SESSION, "Session.open(Path(sys.argv[1])).load_run(1)", session),
            )
            for _ in range(options.repeats)
        ]
        bare, imported, reopened = map(fastest, zip(*rounds, strict=True))
        rows = {"json.load, 300 MB": bare, "workbench import, 300 MB": imported, "reopen the session": reopened}
        result = {
            "import_over_json_load": imported.wall_s / bare.wall_s,
            "import_over_json_load_cpu": imported.cpu_s / bare.cpu_s,
            "peak_mb": imported.peak_mb,
            "reopen_over_import": reopened.wall_s / imported.wall_s,
            "session_mb": session.stat().st_size / 1e6,
        }
        if options.huge:
            # The same bytes in ten files, half before and half after: a machine's speed drifts over a minute.
            huge_trace = Path(folder, "huge.json")
            huge_kernels = tile(options.recording, huge_trace, 3e9)
            tenths = [run_import(trace, session, kernels) for _ in range(5)]
            huge = rows["workbench import, 3 GB"] = run_import(huge_trace, session, huge_kernels)
            again = rows["reopen that session"] = measure_call(
                OPEN_SESSION, "Session.open(Path(sys.argv[1])).load_run(1)", session
            )
            tenths += [run_import(trace, session, kernels) for _ in range(5)]
            ten = rows["ten imports of 300 MB"] = imported._replace(
                wall_s=sum(run.wall_s for run in tenths), cpu_s=sum(run.cpu_s for run in tenths)
            )
            growth = huge_trace.stat().st_size / (10 * size)
            result["huge_time_per_byte_ratio"] = huge.wall_s / ten.wall_s / growth
            result["huge_time_per_byte_ratio_cpu"] = huge.cpu_s / ten.cpu_s / growth
            result["huge_peak_mb"] = huge.peak_mb
            result["huge_reopen_over_import"] = again.wall_s / huge.wall_s
    print_table(rows)
    print(json.dumps({key: round(value, 3) for key, value in result.items()}))


if __name__ == "__main__":
    main()
