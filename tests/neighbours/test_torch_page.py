import re

from doc_examples import ROOT, run


def test_the_code_runs(tmp_path, monkeypatch):
    """The page's blocks are marked `py`, so that the suite without torch leaves them out."""
    monkeypatch.chdir(tmp_path)
    page = (ROOT / "docs" / "torch.md").read_text()
    whole_examples = page.partition("## Frameworks")[0]
    blocks = re.findall(r"```py\n(.*?)```", whole_examples, re.DOTALL)
    assert blocks
    names = {"__name__": "docs"}
    for block in blocks:
        run(block, "torch.md", "exec", names)
