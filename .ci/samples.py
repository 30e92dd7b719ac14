"""Run the Python samples of the README and the manual, and the notebooks."""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

root = Path(__file__).parent.parent
for page in [root / "README.md", *sorted(root.glob("docs/*.md"))]:
    exec(compile("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), page, "exec"), {})
for notebook in sorted(root.glob("notebooks/*.ipynb")):
    NotebookClient(nbformat.read(notebook, as_version=4), timeout=600).execute()
