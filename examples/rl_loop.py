"""A GRPO-style loop: rollouts overlap the updates, none is more than two updates old, and the run
survives a restart. The policy learns remainders: to a prompt `n`, the right answer is `n % 4`.

python examples/rl_loop.py [--late wait|retry|drop]
"""

import argparse
import asyncio
import pickle
import random

import numpy as np

import asyncdata as ad

PROMPTS, ANSWERS = 800, 4
GROUP_SIZE, BATCH_SIZE, MAX_LAG = 8, 8, 2
LEARNING_RATE = 0.5


class Learner:
    def __init__(self):
        self.logits = np.zeros((ANSWERS, ANSWERS))  # A row for each kind of prompt.
        self.updates = self.largest_lag = 0
        self.prompts = []

    def policy(self):
        weights = np.exp(self.logits)
        return weights / weights.sum(axis=1, keepdims=True)

    async def generate(self, prompt):
        """One call makes one group. In a real loop, it asks an inference server."""
        version, chances = self.updates, self.policy()[prompt % ANSWERS]
        answers = np.random.default_rng(prompt).choice(ANSWERS, GROUP_SIZE, p=chances)
        await asyncio.sleep(min(0.002 * random.paretovariate(1.2), 0.2))  # A few take very long.
        return {
            "prompt": prompt,
            "version": version,
            "answers": answers,
            "chances": chances[answers],
            "rewards": (answers == prompt % ANSWERS).astype(float),
        }

    async def update(self, groups):
        policy, gradient = self.policy(), np.zeros_like(self.logits)
        for group in groups:
            row, answers, rewards = group["prompt"] % ANSWERS, group["answers"], group["rewards"]
            advantages = (rewards - rewards.mean()) / rewards.std()
            ratios = np.minimum(policy[row, answers] / group["chances"], 2)  # Corrects for the lag.
            gradient[row] += (ratios * advantages) @ (np.eye(ANSWERS)[answers] - policy[row])
            self.largest_lag = max(self.largest_lag, self.updates - group["version"])
            self.prompts.append(group["prompt"])
        await asyncio.sleep(0.002)  # The step on the accelerator, during which rollouts go on.
        self.logits += LEARNING_RATE * gradient / (BATCH_SIZE * GROUP_SIZE)
        self.updates += 1  # `generate` has the new weights before the next batch is asked for.


def has_signal(group):
    """Where all rewards are equal, no answer is better than another."""
    return group["rewards"].std() > 0


def batches(learner, late):
    prompts = ad.range(PROMPTS).global_shuffle(seed=0)
    return prompts.rollout(
        learner.generate, BATCH_SIZE, max_lag=MAX_LAG, keep=has_signal, late=late
    )


async def train(learner, late, state=None, stop_at=None):
    """Returns a checkpoint, and the statistics."""
    async with batches(learner, late).open(state) as it:
        async for groups in it:
            await learner.update(groups)
            if learner.updates == stop_at:
                break
        # Without draining, calls in flight are not waited for: a restore makes them again.
        return pickle.dumps((learner, await it.state_dict(drain=False))), it.stats()


async def main(late):
    learner = Learner()
    before = learner.policy().diagonal().mean()
    checkpoint, first = await train(learner, late, stop_at=10)

    learner, state = pickle.loads(checkpoint)
    print(f"resuming after {learner.updates} updates")
    _, second = await train(learner, late, state)

    print(second)
    stages = [first.stages[-1], second.stages[-1]]
    print(
        f"{len(learner.prompts)} groups trained on, {len(set(learner.prompts))} distinct, "
        f"{sum(s.rejected for s in stages)} rejected, {sum(s.dropped for s in stages)} dropped"
    )
    print(f"largest lag: {learner.largest_lag}")
    print(f"right answers: {before:.0%} before, {learner.policy().diagonal().mean():.0%} after")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--late", choices=["wait", "retry", "drop"], default="wait")
    asyncio.run(main(parser.parse_args().late))
