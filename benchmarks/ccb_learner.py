"""Run Vowpal Wabbit's CCB on known CTRs, and print its expected reward.

vowpalwabbit has no wheel for this project's Python, so `benchmarks.vowpal_wabbit` runs this script
in a separate environment. It imports nothing from the project, and reads its job as JSON on stdin.
"""

import json
import sys
from random import Random

from vowpalwabbit import Workspace


def run_learner(
    ctrs: list[list[list[float]]],  # [contexts, positions, ads]
    features: list[str],  # [contexts]
    context_indices: list[int],  # [rounds]
    options: str,
    seed: int,
) -> float:
    """Return the total expected reward. The namespaces are c for context and a for ads."""
    rng, total_reward = Random(seed), 0.0
    actions = [f"ccb action |ad {ad}x" for ad in range(len(ctrs[0][0]))]
    learner = Workspace(f"--ccb_explore_adf --quiet --random_seed {seed} {options}")
    for context in context_indices:
        example, page_ctrs = [f"ccb shared |{features[context]}", *actions], ctrs[context]
        labels = []
        # Each position's list starts with the sampled ad.
        predictions = learner.predict(example + ["ccb slot |"] * len(page_ctrs))
        for position_ctrs, ((ad, probability), *_) in zip(page_ctrs, predictions, strict=True):
            total_reward += position_ctrs[ad]
            cost = -int(rng.random() < position_ctrs[ad])
            labels.append(f"ccb slot {ad}:{cost}:{probability} |")
        learner.learn(example + labels)
    learner.finish()
    return total_reward


if __name__ == "__main__":
    print(run_learner(**json.load(sys.stdin)))
