"""A virtual environment for each contestant, under .envs/, and the process environment to run it in."""

import os
import subprocess
import sys
from importlib.metadata import distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PINS = ROOT / "benchmarks" / "pins"

QUIET = {
    "AGNO_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # else LiteLLM downloads its price list on import
    "LITELLM_MODE": "PRODUCTION",  # else it loads any .env file that it finds
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
}


def variables(home):
    """No key, proxy or setting of the user's reaches a contestant."""
    kept = {name: os.environ[name] for name in ("PATH", "LANG", "SYSTEMROOT", "TMPDIR") if name in os.environ}
    return {**kept, **QUIET, "HOME": str(home), "BYREF_HOME": str(home), "PYTHONPATH": str(ROOT)}


def pins(name):
    """Package versions by name. byref's dependencies are held to those installed beside this program."""
    if name == "byref":
        return dict(sorted((dist.name, dist.version) for dist in distributions()))
    return dict(line.split("==") for line in (PINS / f"{name}.txt").read_text().split())


def python(name):
    """The interpreter of the contestant's environment, which is made or brought up to date first."""
    folder = ROOT / ".envs" / name
    interpreter = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    wanted = "".join(
        f"{package}=={version}\n" for package, version in pins(name).items() if package != "byref"
    )
    recipe = sys.version + wanted
    if name == "byref":  # It is installed as a link to one clone, and clones may share the folder.
        recipe += str(ROOT) + (ROOT / "pyproject.toml").read_text()
    stamp = folder / "made-from.txt"
    if not stamp.exists() or stamp.read_text() != recipe:
        print(f"Setting up .envs/{name}", file=sys.stderr)
        _uv("venv", "--clear", "--python", sys.executable, folder)
        (listed := folder / "pins.txt").write_text(wanted)
        # The pins are complete, and lisette runs only on an older fastcore than it asks for: hence --no-deps.
        what = ("--no-deps", "-r", listed)
        if name == "byref":  # One workload holds a DataFrame, and pyarrow stores it.
            what = ("--editable", ROOT, "pandas", "pyarrow", "--constraint", listed)
        _uv("pip", "install", "--compile-bytecode", "--python", interpreter, *what)
        stamp.write_text(recipe)
    return interpreter


def _uv(*arguments):
    subprocess.run([sys.executable, "-m", "uv", "--quiet", *map(str, arguments)], check=True)
