"""Exit code 1 means "no", so nothing else may end with it."""

import os
import subprocess
import sys

import pytest

import savings_kit as sk

COMMAND = [sys.executable, "-m", "savings_kit"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("arguments", [["compare", sk.example(), "--gate"], ["--help"]])
@pytest.mark.parametrize("fault", ["full", "closed"])
def test_an_output_that_cannot_be_written_exits_2(fault, arguments):
    reading, writing = os.pipe()
    os.close(reading)
    output = os.open("/dev/full", os.O_WRONLY) if fault == "full" else writing
    done = subprocess.run(
        [*COMMAND, *arguments], stdout=output, stderr=subprocess.PIPE, text=True, check=False
    )
    for descriptor in {output, writing}:
        os.close(descriptor)
    assert (done.returncode, done.stderr.count("\n"), done.stderr[:6]) == (2, 1, "Error:")


@pytest.mark.parametrize(
    ("error", "code"), [(KeyError, 5), (MemoryError, 5), (SystemExit(1), 5), (KeyboardInterrupt, 130)]
)
def test_a_crash_is_no_answer(error, code, cli, monkeypatch):
    def crash(*_, **__):
        raise error

    monkeypatch.setattr(sk, "compare", crash)
    assert cli("compare", sk.example(), "--gate").exit_code == code
