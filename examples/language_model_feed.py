"""Pretrains a tiny language model from plain files in S3. Killed, it resumes on another number of ranks.

    pip install 'asyncdata[cloud,parquet]' 'moto[server]' tokenizers torch
    python examples/language_model_feed.py

Two sources of text, Python's own documentation strings and code, go to a local S3 server as uneven
Parquet and JSONL files. Two ranks train and are killed; three ranks finish the run. One rank then
trains without a break, to show that the global batches were the same.
"""

import io
import json
import logging
import os
import pickle
import re
import subprocess
import sys
import sysconfig
import tempfile
import zlib
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tokenizers import Tokenizer
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import asyncdata as ad

LANES, GLOBAL_BATCH, LENGTH = 6, 12, 64
STEPS, SAVE_EVERY, KILLED_AFTER = 20, 5, 12
END_OF_TEXT, VOCABULARY = 50_256, 50_257
KEYS = {"access_key_id": "dummy", "secret_access_key": "dummy", "region": "us-east-1"}


def feed(endpoint, tokenizer, world, rank):
    options = {"endpoint": endpoint, **KEYS}

    def is_long_enough(document):
        return len(document["text"]) > 40

    def tokenize(document):
        return np.array([*tokenizer.encode(document["text"]).ids, END_OF_TEXT])

    def lane(count, index):
        def source(documents):
            documents = documents.shuffle_blocks(seed=0, block_bytes=16_000).partition(count, index)
            return documents.repeat().filter(is_long_enough).map(tokenize)

        sources = {
            "prose": source(ad.read_parquet("s3://corpus/prose/", storage_options=options)),
            "code": source(ad.read_jsonl("s3://corpus/code/", storage_options=options)),
        }
        return ad.mix(sources, {"prose": 0.7, "code": 0.3}, by=len).pack(LENGTH)

    rows = ad.lanes(lane, LANES, global_batch_size=GLOBAL_BATCH, num_shards=world, index=rank)
    return rows.batch(GLOBAL_BATCH // world).take(STEPS).to_torch().background()


def loss_of(model, batch):
    """Each token predicts the next one of its own document."""
    tokens, segments = batch["tokens"], batch["segment_ids"]
    labels = tokens[:, 1:].masked_fill(segments[:, 1:] != segments[:, :-1], -100)
    logits = model(tokens[:, :-1])
    total = torch.nn.functional.cross_entropy(
        logits.flatten(0, 1), labels.flatten(), reduction="sum"
    )
    return total / labels.numel()


def save(folder, step, model, optimizer, batches):
    weights, moments = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": moments, "step": step, "world": dist.get_world_size()}
    state[f"feed {dist.get_rank()}"] = pickle.dumps(batches.state_dict())
    dcp.save(state, checkpoint_id=folder / f"step-{step:06}")


def load(folder, model, optimizer):
    """The step, and the feed's states of all the ranks that saved the last complete checkpoint."""
    if not (complete := sorted(folder.glob("step-*/.metadata"))):
        return 0, None
    weights, moments = get_state_dict(model, optimizer)
    state = {"model": weights, "optimizer": moments, "step": 0, "world": 0}
    dcp.load(state, checkpoint_id=complete[-1].parent)
    set_state_dict(model, optimizer, model_state_dict=weights, optim_state_dict=moments)
    feeds = {f"feed {rank}": b"" for rank in range(state["world"])}
    dcp.load(feeds, checkpoint_id=complete[-1].parent)
    return state["step"], list(map(pickle.loads, feeds.values()))


def train(endpoint, folder, world, rank):
    """Rank 0 prints a line of JSON for each step."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    meeting = f"file://{folder}/rendezvous-{world}"
    dist.init_process_group("gloo", meeting, rank=rank, world_size=world)
    torch.set_num_threads(1)
    torch.manual_seed(0)
    layers = torch.nn.Embedding(VOCABULARY, 8), torch.nn.Linear(8, VOCABULARY)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    done, states = load(folder, model, optimizer)
    tokenizer = Tokenizer.from_file(str(folder.parent / "tokenizer.json"))
    if hasattr(tokenizer, "compile"):  # From tokenizers 1.0, only a compiled one encodes.
        tokenizer = tokenizer.compile()
    with feed(endpoint, tokenizer, world, rank).open_sync(states) as batches:
        for step, batch in enumerate(batches, done + 1):
            optimizer.zero_grad()
            (loss := loss_of(model, batch)).backward()
            optimizer.step()
            if step % SAVE_EVERY == 0:
                save(folder, step, model, optimizer, batches)
            dist.all_gather_object(parts := [None] * world, (batch["tokens"].numpy(), loss.item()))
            if rank == 0:
                checksum = zlib.crc32(np.concatenate([tokens for tokens, _ in parts]))
                mean = sum(loss for _, loss in parts) / world
                print(json.dumps({"step": step, "batch": checksum, "loss": mean}), flush=True)
        if rank == 0:
            print(batches.stats(), file=sys.stderr)
    dist.destroy_process_group()


def upload_corpus(client):
    import pyarrow as pa
    import pyarrow.parquet as pq

    modules = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-h]*.py"))
    pieces = [path.read_text("utf-8").split('"""') for path in modules]
    prose = [{"text": text} for each in pieces for text in each[1::2]]
    code = [{"text": t} for each in pieces for text in each[::2] for t in re.split("\n\n+", text)]
    client.create_bucket(Bucket="corpus")
    for number, (low, high) in enumerate([(0, 0.05), (0.05, 0.3), (0.3, 1)]):
        table = pa.Table.from_pylist(prose[int(low * len(prose)) : int(high * len(prose))])
        pq.write_table(table, file := io.BytesIO(), row_group_size=30)
        client.put_object(Bucket="corpus", Key=f"prose/{number}.parquet", Body=file.getvalue())
        lines = map(json.dumps, code[int(low * len(code)) : int(high * len(code))])
        client.put_object(Bucket="corpus", Key=f"code/{number}.jsonl", Body="\n".join(lines))


@contextmanager
def local_s3():
    import boto3
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
        upload_corpus(boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys))
        yield endpoint
    finally:
        server.stop()


def launch(endpoint, folder, world, killed_after=None):
    """Runs the ranks, and gives what they printed, by step."""
    folder.mkdir(exist_ok=True)
    steps = {}
    with ExitStack() as stack:
        ranks = []
        for rank in range(world):
            command = [sys.executable, __file__, endpoint, folder, str(world), str(rank)]
            ranks.append(stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE)))
            stack.callback(ranks[-1].kill)
        for line in map(json.loads, ranks[0].stdout):
            steps[line["step"]] = line
            if line["step"] == killed_after:
                return steps
        if any(rank.wait() for rank in ranks):
            sys.exit("a rank has failed")
    return steps


def main():
    with tempfile.TemporaryDirectory() as name, local_s3() as endpoint:
        folder = Path(name)
        Tokenizer.from_pretrained("openai-community/gpt2").save(str(folder / "tokenizer.json"))
        killed = launch(endpoint, folder / "broken", 2, KILLED_AFTER)
        resumed = launch(endpoint, folder / "broken", 3)
        unbroken = launch(endpoint, folder / "unbroken", 1)
    broken = killed | resumed
    print(f"2 ranks were killed after step {max(killed)}, and 3 went on from step {min(resumed)}")
    same = [each["batch"] for each in broken.values()] == [
        each["batch"] for each in unbroken.values()
    ]
    print(f"the same {len(broken)} global batches as 1 rank without a break: {same}")
    for name, run in (("resumed", broken), ("unbroken", unbroken)):
        print(f"loss, {name}: {run[1]['loss']:.2f} to {run[STEPS]['loss']:.2f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]), int(sys.argv[4]))
    else:
        main()
