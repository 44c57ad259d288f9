"""Rollouts race ahead of a learner, at most 16 of them, and the run survives a restart.

python examples/rl_loop.py
"""

import asyncio
import pickle

import numpy as np

import asyncdata as ad

EPISODES = 400
PAYOUTS = np.array([0.2, 0.5, 0.8, 0.4])  # Of the four arms of a bandit.


class Learner:
    def __init__(self):
        self.pulls = np.ones(len(PAYOUTS))
        self.rewards = np.ones(len(PAYOUTS))
        self.episodes = []

    async def rollout(self, episode, rng):
        explore = rng.random() < 0.3
        arm = rng.integers(len(PAYOUTS)) if explore else np.argmax(self.rewards / self.pulls)
        await asyncio.sleep(rng.exponential(0.005))  # The environment answers when it likes.
        return {"episode": episode, "arm": arm, "reward": float(rng.random() < PAYOUTS[arm])}

    def learn(self, result):
        self.pulls[result["arm"]] += 1
        self.rewards[result["arm"]] += result["reward"]
        self.episodes.append(result["episode"])


def rollouts(learner):
    # `buffer_size` and `max_read_ahead=1` together cap how stale a rollout's policy can be.
    return (
        ad.range(EPISODES)
        .random_map(
            learner.rollout, seed=0, concurrency=ad.AUTOTUNE, buffer_size=16, deterministic=False
        )
        .with_options(ad.Options(max_read_ahead=1))
    )


async def train(learner, state=None, stop_at=None):
    async with rollouts(learner).open(state) as results:
        async for result in results:
            learner.learn(result)
            if len(learner.episodes) == stop_at:
                break
        # Without draining, rollouts in flight are not waited for: they run again on restore.
        return pickle.dumps((learner, await results.state_dict(drain=False)))


async def main():
    checkpoint = await train(Learner(), stop_at=150)
    learner, state = pickle.loads(checkpoint)
    print(f"resuming after {len(learner.episodes)} episodes")
    await train(learner, state)
    print(f"{len(learner.episodes)} episodes, {len(set(learner.episodes))} distinct")
    print(f"best arm: {np.argmax(learner.rewards / learner.pulls)}")


if __name__ == "__main__":
    asyncio.run(main())
