"""Installs Corral as users do, in clean environments outside the checkout, and runs the demo.

The oldest supported Python installs the last commit from a git URL, and the newest installs the
wheel. Each then runs the quick tests, unless it is the Python of .venv, which scripts/test covers.
"""

import asyncio
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from pathlib import Path

import rattler

ROOT = Path(__file__).resolve().parents[1]
OWN_PYTHON = "{}.{}".format(*sys.version_info)
_CLASSIFIER = "Programming Language :: Python :: "


def supported() -> list[str]:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    found = [each for each in project["classifiers"] if each.startswith(_CLASSIFIER + "3.")]
    return [each.removeprefix(_CLASSIFIER) for each in found]


async def interpreter(version: str) -> Path:
    """From conda-forge, and kept in .venv."""
    if version == OWN_PYTHON:
        return Path(sys.executable)
    prefix, cache = ROOT / ".venv" / f"python-{version}", ROOT / ".venv" / "conda-cache"
    if not (prefix / ".installed").exists():
        records = await rattler.solve(
            ["conda-forge"],
            # Not the build without a GIL, for which some dependencies have no wheel.
            [f"python {version}.*", f"python_abi {version}.* *_cp{version.replace('.', '')}"],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
        (prefix / ".installed").touch()
    return prefix / "bin" / "python"


def run(*command: object, cwd: Path, **options: object) -> str:
    """With no PYTHONPATH or the like, by which the checkout could stand in for what is missing."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    words = list(map(str, command))
    done = subprocess.run(words, cwd=cwd, env=env, text=True, check=False, **options)
    if done.returncode:
        sys.exit(f"{done.stderr or ''}check_installs: {' '.join(words)} failed")
    return done.stdout


def uv(*arguments: object, cwd: Path) -> None:
    run(Path(sys.executable).with_name("uv"), "--quiet", *arguments, cwd=cwd)


def check(version: str, source: str, directory: Path, pytest_flags: list[str]) -> None:
    started_s, bin = time.monotonic(), directory / version / "bin"
    uv("venv", "--python", asyncio.run(interpreter(version)), bin.parent, cwd=directory)
    install = "pip", "install", "--python", bin / "python"
    uv(*install, f"corral-scheduler @ {source}", cwd=directory)
    ports = "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0"
    demo = bin / "corral", "demo", *ports, "--duration", 2, "--json"
    summary = json.loads(run(*demo, cwd=directory, capture_output=True))
    if not summary["allocations"]:
        sys.exit(f"check_installs: the demo scheduled nothing on Python {version}")
    # The demo loads no part of the Kubernetes shim, whose dependencies must be there too.
    imports = "import corral_k8s.shim, corral_k8s.dra.expressions"
    run(bin / "python", "-c", imports, cwd=directory)
    if version != OWN_PYTHON:
        uv(*install, f"corral-scheduler[dev] @ {source}", cwd=directory)
        run(bin / "python", "-m", "pytest", "-q", "-m", "not slow", *pytest_flags, cwd=ROOT)
    print(f"Python {version}, {source}: fine in {time.monotonic() - started_s:.0f} s", flush=True)


def main() -> None:
    """Arguments go to pytest."""
    oldest, *_, newest = supported()
    flags = sys.argv[1:] or ["--numprocesses", "2", "--dist", "loadfile"]
    with tempfile.TemporaryDirectory(prefix="corral-install-") as name:
        directory = Path(name)
        check(oldest, f"git+{ROOT.as_uri()}", directory, flags)
        uv("build", "--python", sys.executable, "--wheel", "--out-dir", name, ROOT, cwd=directory)
        (wheel,) = directory.glob("*.whl")
        check(newest, wheel.as_uri(), directory, flags)


if __name__ == "__main__":
    main()
