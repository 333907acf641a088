import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_the_readmes_four_jobs_give_its_answers(cli, monkeypatch):
    monkeypatch.chdir(ROOT)
    jobs = re.findall(r"```text\nsavings-kit (.*)\n(.*)\n```", (ROOT / "README.md").read_text())
    assert len(jobs) == 4
    for command, answer in jobs:
        assert cli(*command.split()).stdout.splitlines()[0] == answer
