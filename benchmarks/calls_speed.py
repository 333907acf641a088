"""`read_calls` on a simulated log of replies, beside `json.loads` on each line; and its memory on 2 million."""

import json
import tempfile
from pathlib import Path

import numpy as np

import savings_kit as sk
from benchmarks import harness


def write_log(path: Path, records: int) -> None:
    rng = np.random.default_rng(0)
    with path.open("w") as log:
        for number, (inputs, output) in enumerate(rng.integers(100, 9000, (records, 2)).tolist()):
            usage = {
                "prompt_tokens": inputs,
                "completion_tokens": output,
                "total_tokens": inputs + output,
                "prompt_tokens_details": {"cached_tokens": inputs // 2},
                "completion_tokens_details": {"reasoning_tokens": output // 3},
            }
            reply = {
                "id": f"chatcmpl-{number:020}",
                "object": "chat.completion",
                "created": 1797800000 + number,
            }
            reply |= {
                "model": ("gpt-5", "gpt-5-mini", "o3")[number % 3],
                "service_tier": "default",
                "usage": usage,
            }
            log.write(json.dumps({"run_id": f"run-{number // 4}", "response": reply}) + "\n")


def parse_each(path: Path) -> None:
    with path.open() as log:
        for line in log:
            json.loads(line)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.jsonl")
        write_log(path, 100_000)
        plain, priced, peer = harness.best_times(
            lambda: sk.read_calls(path),
            lambda: sk.read_calls(path, prices="genai-prices"),
            lambda: parse_each(path),
            rounds=3,
        )
        print(
            f"json.loads {peer:.2f} s; read_calls {plain:.2f} s, {plain / peer:.1f}x; with prices "
            f"{priced:.2f} s, {priced / peer:.1f}x"
        )
        write_log(path, 2_000_000)
        code = f"sk.read_calls({str(path)!r}, prices='genai-prices')"
        print(
            "2 million records, with prices: {:.0f} s, peak {:.2f} GB".format(
                *harness.in_new_process(code, "import savings_kit as sk")
            )
        )
