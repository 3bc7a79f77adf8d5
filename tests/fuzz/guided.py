"""Coverage-guided fuzzing with Atheris: `python -m tests.fuzz.guided [SECONDS]` runs each target for that long."""

import subprocess
import sys
import tempfile
from pathlib import Path


def fuzz(name, seconds):
    import atheris

    with atheris.instrument_imports(include=["turnlog"]):
        from tests.fuzz.targets import TARGETS
    from tests.fuzz.mutations import EDGE_BYTES

    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate([*TARGETS[name].samples, *EDGE_BYTES]):
            Path(folder, str(number)).write_bytes(sample)
        limits = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024"]
        atheris.Setup([name, folder, *limits, f"-artifact_prefix={tempfile.gettempdir()}/{name}-"], TARGETS[name])
        atheris.Fuzz()


def main(seconds="15", *names):
    from tests.fuzz.targets import TARGETS

    failed = False
    for name in names or TARGETS:
        # Atheris exits the process after a run.
        command = [sys.executable, "-c", f"from tests.fuzz.guided import fuzz; fuzz({name!r}, {int(seconds)})"]
        run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, errors="replace")
        lines = [line for line in run.stdout.splitlines() if not line.startswith(("#", "INFO"))]
        print(f"{name}:", "\n".join(lines[-40 if run.returncode else -1 :]), flush=True)
        failed |= run.returncode != 0
    sys.exit(failed)


if __name__ == "__main__":
    main(*sys.argv[1:])
