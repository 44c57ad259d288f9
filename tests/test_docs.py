import ast
import re

import pytest
from doc_examples import PAGE_FOR_RAY, ROOT, run_page
from helpers import DATA

PAGES = [
    page
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md"))
    if "```python" in page.read_text() and page != PAGE_FOR_RAY
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TFDS_DATA_DIR", str(DATA / "tfds" / "data"))
    run_page(page)


def test_the_messages_that_the_manual_quotes_are_in_the_source():
    page = (ROOT / "docs" / "troubleshooting.md").read_text()
    quoted = re.findall(r"^\| `(.+?)` \|", page.partition("## Error messages")[2], re.MULTILINE)
    trees = (ast.parse(file.read_text()) for file in ROOT.glob("asyncdata/**/*.py"))
    constants = (n.value for tree in trees for n in ast.walk(tree) if isinstance(n, ast.Constant))
    strings = "\n".join(each for each in constants if isinstance(each, str))
    assert quoted
    assert [message for message in quoted if message not in strings] == []
