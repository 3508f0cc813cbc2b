"""Generates the Python code for the .proto files; with --check, fails if it is out of date."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

PROTO = Path(__file__).resolve().parent.parent / "proto"
PACKAGE = PROTO / "corral_proto"
TOOLS = Path(sys.executable).parent


def generate() -> dict[Path, str]:
    with tempfile.TemporaryDirectory() as out:
        outputs = ("python", "grpc_python", "mypy", "mypy_grpc")
        subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}"),
                *(f"--plugin={TOOLS / f'protoc-gen-{name}'}" for name in outputs[2:]),
                *(f"--{name}_out={out}" for name in outputs[:2]),
                *(f"--{name}_out=quiet:{out}" for name in outputs[2:]),
                *sorted(str(path) for path in PROTO.rglob("*.proto")),
            ],
            check=True,
        )
        return {
            PACKAGE / path.relative_to(out): relocate(path.read_text())
            for path in Path(out).rglob("*.py*")
        }


def relocate(code: str) -> str:
    """protoc assumes top-level packages `si` and `corral`; ours live inside corral_proto."""
    code = re.sub(r"^from (si|corral)\.v1 ", r"from corral_proto.\1.v1 ", code, flags=re.M)
    return re.sub(r"'((si|corral)\.v1\.\w+_pb2)'", r"'corral_proto.\1'", code)


def main() -> None:
    files = generate()
    if "--check" not in sys.argv:
        for path, code in files.items():
            path.write_text(code)
        return
    present = {path: path.read_text() for path in PACKAGE.glob("*/v1/*_pb2*.py*")}
    stale = sorted(path.name for path in {*files, *present} if files.get(path) != present.get(path))
    if stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run .venv/bin/python scripts/generate.py")


if __name__ == "__main__":
    main()
