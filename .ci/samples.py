"""Run the Python samples of the README and the manual, and the notebooks, each in a process of its own."""

import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

root = Path(__file__).resolve().parent.parent


def run(page: Path) -> bool:
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        if page.suffix == ".ipynb":
            copy = Path(folder, page.name)
            copy.write_bytes(page.read_bytes())
            command = ["-m", "jupyter", "execute", "--timeout=600", str(copy)]
        else:
            command = ["-c", "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))]
        done = subprocess.run([sys.executable, *command], cwd=folder, capture_output=True, text=True)
    print(f"{page.name}: {time.perf_counter() - start:.0f} s", done.stderr if done.returncode else "", flush=True)
    return not done.returncode


pages = [*sorted(root.glob("notebooks/*.ipynb")), root / "README.md", *sorted(root.glob("docs/*.md"))]
with ThreadPoolExecutor(2) as pool:
    sys.exit(not all(list(pool.map(run, pages))))
