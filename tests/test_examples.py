import pytest

import savings_kit as sk
from data import simulate


@pytest.mark.parametrize("name", simulate.examples())
def test_each_example_is_labelled_simulated(name):
    assert sk.example(name).read_text().startswith("# simulated:")


def test_the_demo_shows_a_saving_on_simulated_data(cli, tmp_path):
    done = cli("demo", "-o", tmp_path / "demo")
    assert done.stdout.startswith("short-prompt costs 22% less for each success")
    assert "simulated" in done.stdout
    assert "on these 120 cases (simulated data)" in (tmp_path / "demo" / "report.html").read_text()
