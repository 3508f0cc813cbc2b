"""Fuzzes the parsers, guided by coverage if atheris is installed. Exits with 1 on a finding.

Each target has a process of its own, with a cap on its memory.
"""

import argparse
import multiprocessing
import os
import resource
import sys
import tempfile
import time
import traceback
from collections import deque
from importlib.util import find_spec
from pathlib import Path
from random import Random

from benchmarks.fuzz import harness, mutation

_MEMORY_BYTES = 4 * 2**30
_FOUND = 3
_PACKAGES = ["corral.volcano", "corral_core", "corral_k8s", "corral_mock", "corral_proto"]


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fuzz", description=__doc__)
    add = parser.add_argument
    add("targets", nargs="*", metavar="TARGET", help="as in benchmarks/fuzz/targets.py (all)")
    add("--seconds", type=float, default=30, help="of CPU time for each target (30)")
    add("--seed", type=int, default=1)
    add("--out", type=Path, help="where to save findings (a temporary directory)")
    add("--again", type=Path, metavar="FILE", help="give the target this input, and nothing else")
    add("--blind", action="store_true", help="do not use atheris")
    return parser.parse_intermixed_args()


class _Run:
    """It goes on after a finding, and keeps the shortest input for each place in the code."""

    def __init__(self, name: str, target: harness.Target, out: Path, seconds: float) -> None:
        self._name, self._target, self._out = name, target, out
        self._until_s = time.process_time() + seconds
        self._inputs = self._refused = 0
        self.taken = deque[bytes](maxlen=100)
        self._found: dict[str, tuple[Path, int, str]] = {}

    def attempt(self, data: bytes) -> None:
        self._inputs += 1
        try:
            if harness.attempt(self._target, data):
                self._refused += 1
            elif len(data) < 20_000:
                self.taken.append(data)
        except (Exception, harness.Hang) as error:
            self._keep(error, data)
        if time.process_time() > self._until_s:
            counts = f"{self._inputs:,} inputs, {self._refused:,} objected to"
            print(f"{self._name}: {counts}, {len(self._found)} findings")
            for place, (path, _, text) in self._found.items():
                print(f"  {path}: {place}: {text}")
            sys.stdout.flush()
            os._exit(_FOUND if self._found else 0)  # libFuzzer has no other way out.

    def _keep(self, error: BaseException, data: bytes) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frames[-1], *(each for each in frames if "/corral" in each.filename)][-1]
        place = f"{Path(frame.filename).name}:{frame.lineno} {type(error).__name__}"
        place += f" {str(error)[:45]}" if frame.filename == harness.__file__ else ""
        new = self._out / f"{self._name}-{len(self._found)}", len(data) + 1, ""
        path, size, _ = self._found.get(place, new)
        if len(data) < size:
            path.write_bytes(data)
            self._found[place] = path, len(data), ascii(str(error)[:200])


def _fuzz(name: str, target: harness.Target, arguments: argparse.Namespace) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY_BYTES, _MEMORY_BYTES))
    os.dup2(os.open(arguments.out / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644), 2)
    run = _Run(name, target, arguments.out, arguments.seconds)
    for data in harness.inputs(target, arguments.seed) if arguments.blind else ():
        run.attempt(data)
    import atheris

    corpus = arguments.out / f"corpus-{name}"
    corpus.mkdir(exist_ok=True)
    for number, seed in enumerate(seeds := target.seeds()):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data: bytes, most: int, seed: int) -> bytes:
        if seed % 8 == 0:  # libFuzzer knows the constants that the code compares with.
            return bytes(atheris.Mutate(data, min(most, len(data) + 64)))
        pick = Random(seed)
        if seed % 2:  # Most of its corpus is soon invalid, and would get no further.
            data = pick.choice(pick.choice((seeds, run.taken or seeds)))
        return harness.mutate(target, pick, data)[:most]

    flags = [f"-seed={arguments.seed}", f"-max_len={mutation.MAX_BYTES}", "-mutate_depth=2"]
    flags += ["-timeout=120", f"-artifact_prefix={arguments.out}/{name}-", str(corpus)]
    atheris.Setup([name, *flags], run.attempt, custom_mutator=mutate)
    atheris.Fuzz()


def main() -> int:
    arguments = _arguments()
    arguments.blind |= find_spec("atheris") is None
    if not (arguments.blind or arguments.again):
        import atheris

        with atheris.instrument_imports(include=_PACKAGES):  # It takes long, hence the forks.
            import benchmarks.fuzz.targets  # noqa: F401
    from benchmarks.fuzz.targets import TARGETS

    names, failed = arguments.targets or list(TARGETS), False
    if unknown := set(names) - set(TARGETS):
        sys.exit(f"error: no target {min(unknown)!r}; choose from {', '.join(TARGETS)}")
    if arguments.again:
        print(harness.attempt(TARGETS[names[0]], arguments.again.read_bytes()))
        return 0
    arguments.out = arguments.out or Path(tempfile.mkdtemp(prefix="corral-fuzz-"))
    arguments.out.mkdir(parents=True, exist_ok=True)
    print("Without coverage." if arguments.blind else "Guided by coverage.", flush=True)
    for name in names:
        fork = multiprocessing.get_context("fork").Process
        (process := fork(target=_fuzz, args=(name, TARGETS[name], arguments), daemon=True)).start()
        process.join()
        if process.exitcode not in (0, _FOUND):
            print(f"{name}: it ended with {process.exitcode}; see {arguments.out / name}.log")
        failed |= bool(process.exitcode)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
