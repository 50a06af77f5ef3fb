import os
from pathlib import Path

import nbformat
from nbclient import NotebookClient

ROOT = Path(__file__).parents[2]
NOTEBOOKS = {path.stem: nbformat.read(path, 4) for path in sorted(ROOT.glob("notebooks/*.ipynb"))}
SMALL = {"NUM_REQUESTS = ": "NUM_REQUESTS = 12; RESULT = None", "NUM_SECRETS = ": "NUM_SECRETS = 2"}


def test_notebooks_are_stored_without_outputs():
    assert len(NOTEBOOKS) == 5
    for notebook in NOTEBOOKS.values():
        assert not any(c.get("outputs") or c.get("execution_count") for c in notebook.cells)


def test_each_notebook_runs_and_draws(tmp_path):
    """One kernel loads the tiers once. Its names are cleared between notebooks."""
    cells = []
    for name, notebook in NOTEBOOKS.items():
        cells.append(nbformat.v4.new_code_cell("%reset -f"))
        for cell in notebook.cells:
            if cell.cell_type == "code":
                small = (new for start, new in SMALL.items() if cell.source.startswith(start))
                cells.append(nbformat.v4.new_code_cell(next(small, cell.source)))
                cells[-1].metadata.notebook = name
    client = NotebookClient(nbformat.v4.new_notebook(cells=cells), startup_timeout=300)
    client.execute(cwd=ROOT, env=os.environ | {"IPYTHONDIR": str(tmp_path)})
    drew = {
        cell.metadata.notebook
        for cell in cells
        if any("image/png" in output.get("data", ()) for output in cell.outputs)
    }
    assert drew == NOTEBOOKS.keys()
