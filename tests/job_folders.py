"""Reading what writers have written, and a service that can be made to fail."""

import json
from collections import Counter
from pathlib import Path

import asyncdata as ad


def lines(folder, name="*"):
    parts = sorted(Path(folder).glob(f"{name}-*.jsonl"))
    return [json.loads(line) for part in parts for line in part.read_text().splitlines()]


def inputs(folder):
    return [row["input"] for row in lines(folder)]


async def stored_lines(url, options):
    try:
        return await ad.read_jsonl(f"{url}/*.jsonl", storage_options=options).to_list()
    except FileNotFoundError:
        return []


class DownError(Exception):
    pass


class Service:
    """Gives back its input, unless `fails(x)`. What it counts is in containers, so is not code."""

    def __init__(self, fails=lambda x: False):
        self.answered = Counter()
        self.asked = []
        self.fails = fails
        self.is_down = [True]

    def recover(self):
        self.is_down.clear()

    def call(self, x):
        self.asked.append(x)
        if self.is_down and self.fails(x):
            raise DownError(f"no answer for {x}")
        self.answered[x] += 1
        return x

    async def ask(self, x):
        return self.call(x)
