from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

EXAMPLES = Path(__file__).parents[1] / "examples"
SHOWS = {
    "first_analysis": ["Converged: 4 chains", "Graph (nodes: 3, edges: 1)"],
    "not_converged": ["Not converged after", "Converged: 4 chains"],
    "comparing_models": ["beam2", "sceptical"],
}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """One kernel for all, which spares each the imports and the compilation."""
    client = NotebookClient(nbformat.v4.new_notebook(), timeout=600)
    with client.setup_kernel(cwd=tmp_path_factory.mktemp("notebooks")):
        yield client


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_clean_and_runs_to_its_results(client, path):
    client.nb = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in client.nb.cells)
    client.nb.cells.insert(0, nbformat.v4.new_code_cell("%reset -f"))
    for index, cell in enumerate(client.nb.cells):
        client.execute_cell(cell, index)
    shown = [output.get("data", {}) for cell in client.nb.cells for output in cell.get("outputs", [])]
    assert any("image/png" in data for data in shown)
    for text in SHOWS[path.stem]:
        assert any(text in data.get("text/html", "") for data in shown), text
