"""Wire a holdout policy into a shaping path. The model here is simulated, so the figures measure nothing.

Whole conversations are held out, since their turns share a prompt cache. A turn that was held out alone would meet a
cold cache, and so make shaping look better than it is.
"""

import random

import savings_kit as sk

policy = sk.HoldoutPolicy(fraction=0.1)
dice = random.Random(0)


def shape(words: list[str]) -> list[str]:
    return [word for word in words if word != "please"]


def simulated_model(words: list[str]) -> int:
    """The length of its reply, which grows with the prompt."""
    return round(len(words) * dice.uniform(0.5, 1.5))


def handle(conversation_id: str, turn: int, tenant: str, words: list[str]) -> dict[str, str | int]:
    """Answer one turn, and give the record to log. Nothing is checked here, so no request fails over its record."""
    arm = policy.arm(conversation_id)
    sent = words if arm == "holdout" else shape(words)  # the policy only decides: the bypass is yours
    if len(sent) > len(words):  # `account` refuses a prompt that grew, so send the original. The arm stays
        sent = words
    return {
        "run_id": f"{conversation_id}-{turn}",
        "conversation_id": conversation_id,
        "tenant": tenant,
        "arm": str(arm),
        "input_tokens_before": len(words),
        "input_tokens_after": len(sent),
        "output_tokens": simulated_model(sent),
    }


records = [
    handle(f"chat-{chat}", turn, "support", dice.choices(["please", "fix", "the", "bug"], k=80))
    for chat in range(500)
    for turn in range(4)
]
print("Simulated traffic:", sk.account(records, policy=policy, cluster="conversation_id").summary())
