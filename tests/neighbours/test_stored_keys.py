"""The keys of journals and the digests of code, with real clients, tensors and frames."""

import copy

import httpx
import jax.numpy as jnp
import openai
import pandas as pd
import torch

import asyncdata as ad
from asyncdata._stored.code import changed_code, digest_of_function, digest_of_plan
from asyncdata._stored.value_key import value_key


def values():
    day, zeros = pd.Timestamp("2020-01-01"), torch.zeros(4)
    return [
        *(zeros, zeros.reshape(2, 2), zeros.int(), zeros.bfloat16(), zeros.half(), zeros.numpy()),
        *(zeros[0], zeros[:1], zeros[:0], zeros + 1, zeros.bool(), zeros.to_sparse()),
        *(jnp.zeros(4), jnp.ones(4), jnp.zeros(4, jnp.bfloat16), jnp.zeros(4, jnp.float16)),
        *(pd.DataFrame({"a": [1]}), pd.DataFrame({"b": [1]}), pd.DataFrame({"a": [1]}, index=[1])),
        *(pd.DataFrame({"a": [1.0]}), pd.DataFrame({"a": ["x"]}), pd.DataFrame({"a": [[1]]})),
        *(pd.Series([1]), pd.Series([1], name="a"), pd.Series([1], dtype="Int64"), pd.Index([1])),
        *(pd.array([1, None]), pd.array([None, 1]), pd.Categorical(["a"]), pd.Categorical(["b"])),
        *(pd.Series([day]), pd.Series([day.tz_localize("UTC")]), pd.period_range(day, day)),
        *(pd.MultiIndex.from_tuples([(1, 2)]), pd.MultiIndex.from_tuples([(1, 3)]), pd.NA, pd.NaT),
        *(day, day + pd.Timedelta(1), pd.Timedelta(1), pd.Timedelta(2), pd.interval_range(0, 2)),
        *(pd.Series(["a"], dtype="string[pyarrow]"), pd.Series([1], dtype="int8[pyarrow]")),
    ]


def test_different_values_have_different_keys():
    found = list(map(value_key, values()))
    assert [at for at, key in enumerate(found) if found.count(key) > 1] == []
    assert found == list(map(value_key, copy.deepcopy(values())))


def test_layout_does_not_count():
    grid = torch.arange(12.0).reshape(3, 4)
    for view in (
        grid.T,
        grid[1:],
        grid[:, 1],
        grid[:1, 1],
        grid[0, 0].expand(3),
        (grid * 1j).conj(),
    ):
        assert value_key(view) == value_key(torch.tensor(view.tolist()))
    assert value_key(grid) == value_key(grid.clone().requires_grad_())
    frame = pd.DataFrame({"a": [1, 2, 3], "b": ["x", None, "z"], "c": [4, 5, 6]})
    grown = pd.DataFrame({"a": [1, 2, 3]}, index=[0, 1, 2]).assign(b=frame.b, c=frame.c)
    assert value_key(frame) == value_key(grown) == value_key(pd.concat([frame[:1], frame[1:]]))
    assert value_key(frame.iloc[1]) == value_key(grown.iloc[1]) != value_key(frame.iloc[2])


async def test_an_openai_client_may_change_and_a_prompt_may_not():
    def make(key, prompt):
        reply = {"choices": [{"message": {"content": "yes"}}]}
        transport = httpx.MockTransport(lambda _: httpx.Response(200, json=reply))
        http = httpx.AsyncClient(transport=transport)
        client = openai.AsyncOpenAI(api_key=key, base_url="http://127.0.0.1", http_client=http)
        create, unused_proxy = client.chat.completions.create, openai.chat

        async def ask(row):
            messages = [{"role": "user", "content": prompt + row}]
            await create(model="m", messages=messages)
            answer = await client.chat.completions.create(model="m", messages=messages)
            return answer.choices[0].message.content or unused_proxy.completions

        return ask

    saved = digest_of_function(ask := make("dummy-1", "a"))
    assert await ask("x") == "yes"
    assert digest_of_function(ask) == saved == digest_of_function(make("dummy-2", "a"))
    changed = changed_code(saved, digest_of_function(make("dummy-1", "b")))
    assert changed == "prompt, which ask reads, has changed"


def test_the_users_code_inside_torchs_modules_and_datasets():
    def digests(scale):
        class Layer(torch.nn.Module):
            def forward(self, x):
                return x * scale

        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = torch.nn.Sequential(torch.nn.Linear(1, 1), Layer())

            def forward(self, x):
                return self.layers(x)

        class Rows(torch.utils.data.Dataset):
            def __len__(self):
                return 2

            def __getitem__(self, index):
                return index * scale

        subset = torch.utils.data.Subset(Rows() + Rows(), [0])
        plans = [ad.from_source(subset), ad.from_iterable(torch.utils.data.DataLoader(Rows()))]
        plans.append(ad.from_items([torch.ones(1)]).map(Net()))
        before = [digest_of_plan(ds._node) for ds in plans]
        assert all(list(ds) for ds in plans)
        assert before == [digest_of_plan(ds._node) for ds in plans]
        return before

    assert digests(1) == digests(1)
    for saved, ours in zip(digests(1), digests(2), strict=True):
        assert changed_code(saved, ours).startswith("scale, which")
