"""The Python environment in which the peers run, and its variables."""

import os
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.servers.processes import KEY, ROOT, SECRET

HOME = ROOT / ".tools/peers"
REQUIREMENTS = Path(__file__).with_name("requirements.txt")
ANNBATCH = ("annbatch==0.3.1", "zarrs==0.2.3")


def interpreter() -> Path:
    """An environment that adds the peers to this one's packages. It is made on first use."""
    python, installed = HOME / "bin/python", HOME / REQUIREMENTS.name
    if not installed.exists() or installed.read_text() != REQUIREMENTS.read_text():
        venv.create(HOME, clear=True, symlinks=True)
        packages = Path(sysconfig.get_path("purelib", "venv", {"base": str(HOME)}))
        lines = [f"import site; site.addsitedir({folder!r})\n" for folder in site.getsitepackages()]
        (packages / "development.pth").write_text("".join(lines))
        subprocess.run([python, "-m", "pip", "install", "-q", "--no-deps", "-r", REQUIREMENTS], check=True)
        installed.write_text(REQUIREMENTS.read_text())
    return python


def annbatch_interpreter() -> Path | None:
    """An environment with annbatch, which needs a newer Python than chunkstore does. None where there is none."""
    home = ROOT / ".tools/annbatch"
    python, installed = home / "bin/python", home / "installed.txt"
    if installed.exists() and installed.read_text() == " ".join(ANNBATCH):
        return python
    names = (os.environ.get("ANNBATCH_PYTHON", ""), sys.executable, "python3.12", "python3.13", "python3.14")
    check = "import sys; sys.exit(sys.version_info < (3, 12))"
    for base in filter(None, map(shutil.which, names)):
        if subprocess.run([base, "-c", check], capture_output=True).returncode == 0:
            subprocess.run([base, "-m", "venv", "--clear", home], check=True)
            subprocess.run([python, "-m", "pip", "install", "-q", *ANNBATCH], check=True)
            installed.write_text(" ".join(ANNBATCH))
            return python
    return None


def variables(endpoint: str, temporary: str) -> dict[str, str]:
    """Every S3 client is pointed at `endpoint`, and no peer reports usage or looks for updates."""
    return {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_ENDPOINT_URL": endpoint,
        "S3_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "HF_HUB_OFFLINE": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
        "LITDATA_DISABLE_VERSION_CHECK": "1",
        "TF_CPP_MIN_LOG_LEVEL": "2",
        "PYTHONWARNINGS": "ignore",
        "TMPDIR": temporary,
    }
