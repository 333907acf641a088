"""Wire a holdout policy into a shaping path. The model here is simulated, so the figures measure nothing."""

import random

import savings_kit as sk

policy = sk.HoldoutPolicy(fraction=0.05)
dice = random.Random(0)


def shape(words: list[str]) -> list[str]:
    return [word for word in words if word != "please"]


def simulated_model(words: list[str]) -> int:
    """The length of its reply, which grows with the prompt."""
    return round(len(words) * dice.uniform(0.5, 1.5))


def handle(run_id: str, tenant: str, words: list[str]) -> sk.ShapedRun:
    arm = policy.arm(run_id)
    sent = words if arm == "holdout" else shape(words)  # the policy only decides: the bypass is yours
    return sk.ShapedRun(
        run_id=run_id,
        tenant=tenant,
        arm=arm,
        input_tokens_before=len(words),
        input_tokens_after=len(sent),
        output_tokens=simulated_model(sent),
    )


runs = [
    handle(f"run-{n}", "support", dice.choices(["please", "fix", "the", "bug"], k=80)) for n in range(2000)
]
print("Simulated traffic:", sk.account(runs, policy=policy).summary())
