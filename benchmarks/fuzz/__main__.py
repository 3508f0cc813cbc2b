"""Fuzzes the parsers, guided by coverage if atheris is installed. Exits with 1 on a finding.

Each target has a process of its own, with a cap on its memory.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import traceback
from importlib.util import find_spec
from pathlib import Path
from random import Random

from benchmarks.fuzz import harness, mutation

_MEMORY_BYTES = 4 * 2**30
_PACKAGES = ["corral_core", "corral_k8s", "corral_mock", "corral_proto"]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="as in benchmarks/fuzz/targets.py (all)")
    add("--seconds", type=float, default=30, help="of CPU time for each target (30)")
    add("--seed", type=int, default=1)
    add("--out", type=Path, help="where to save findings (a temporary directory)")
    add("--again", type=Path, metavar="FILE", help="give the target this input, and nothing else")
    add("--blind", action="store_true", help="do not use atheris")
    add("--child", action="store_true", help=argparse.SUPPRESS)
    return parser.parse_intermixed_args()


class _Run:
    """It goes on after a finding, and keeps the shortest input for each place in the code."""

    def __init__(self, name: str, target: harness.Target, out: Path, seconds: float) -> None:
        self._name, self._target, self._out = name, target, out
        self._until_s = time.process_time() + seconds
        self._inputs = self._refused = 0
        self._found: dict[str, tuple[Path, int, str]] = {}

    def attempt(self, data: bytes) -> None:
        self._inputs += 1
        try:
            self._refused += bool(harness.attempt(self._target, data))
        except (Exception, harness.Hang) as error:
            self._keep(error, data)
        if time.process_time() > self._until_s:
            found = [f"{path}: {place}: {text}" for place, (path, _, text) in self._found.items()]
            print(json.dumps([self._inputs, self._refused, found]), flush=True)
            os._exit(0)  # libFuzzer has no other way out.

    def _keep(self, error: BaseException, data: bytes) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frames[-1], *(each for each in frames if "/corral_" in each.filename)][-1]
        place = f"{Path(frame.filename).name}:{frame.lineno} {type(error).__name__}"
        place += f" {str(error)[:45]}" if frame.filename == harness.__file__ else ""
        new = self._out / f"{self._name}-{len(self._found)}", len(data) + 1, ""
        path, size, _ = self._found.get(place, new)
        if len(data) < size:
            path.write_bytes(data)
            self._found[place] = path, len(data), ascii(str(error)[:200])


def _child(name: str, arguments: argparse.Namespace) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    if not arguments.blind:
        import atheris

        with atheris.instrument_imports(include=_PACKAGES):
            import benchmarks.fuzz.targets  # noqa: F401
    from benchmarks.fuzz.targets import TARGETS

    target = TARGETS[name]
    corpus = arguments.out / f"corpus-{name}"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)
    run = _Run(name, target, arguments.out, arguments.seconds)
    for data in harness.inputs(target, arguments.seed) if arguments.blind else ():
        run.attempt(data)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        if seed % 8 == 0:  # libFuzzer knows the constants that the code compares with.
            return bytes(atheris.Mutate(data, min(most, len(data) + 64)))
        return harness.mutate(target, Random(seed), data)[:most]

    flags = [f"-seed={arguments.seed}", f"-max_len={mutation.MAX_BYTES}", "-mutate_depth=2"]
    flags += ["-timeout=120", f"-artifact_prefix={arguments.out}/{name}-", str(corpus)]
    atheris.Setup([name, *flags], run.attempt, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    arguments = _arguments()
    arguments.blind |= find_spec("atheris") is None
    if arguments.child:
        _child(arguments.targets[0], arguments)
    from benchmarks.fuzz.targets import TARGETS

    names, failed = arguments.targets or list(TARGETS), False
    if unknown := set(names) - set(TARGETS):
        sys.exit(f"error: no target {min(unknown)!r}; choose from {', '.join(TARGETS)}")
    if arguments.again:
        print(harness.attempt(TARGETS[names[0]], arguments.again.read_bytes()))
        return 0
    out = arguments.out or Path(tempfile.mkdtemp(prefix="corral-fuzz-"))
    out.mkdir(parents=True, exist_ok=True)
    print("Without coverage." if arguments.blind else "Guided by coverage.")
    for name in names:
        command = [sys.executable, "-m", "benchmarks.fuzz", name, "--child", "--out", str(out)]
        command += [f"--seconds={arguments.seconds}", f"--seed={arguments.seed}"]
        command += ["--blind"] * arguments.blind
        env = os.environ | {"TMPDIR": str(out), "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env=env)
        if done.returncode:
            found = [f"it ended with status {done.returncode}:\n{done.stderr[-3000:]}"]
        else:
            count, refused, found = json.loads(done.stdout.splitlines()[-1])
            print(f"{name}: {count:,} inputs, {refused:,} objected to, {len(found)} findings")
        print("".join(f"  {each}\n" for each in found), end="", flush=True)
        failed |= bool(found)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
