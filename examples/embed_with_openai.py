"""Embeds a Parquet folder through the `openai` client. Kill it at any time, and run it again.

    pip install ".[parquet]" openai
    python examples/limited_server.py &         # A stand-in, with limits and some failures.
    export OPENAI_BASE_URL=http://127.0.0.1:8000/v1 OPENAI_API_KEY=none
    python examples/embed_with_openai.py texts job --sample 5000
    python examples/embed_with_openai.py texts job --only-failed

The rows need an `id` and a `text`. They end in job/embeddings, or else in job/failed.
"""

import argparse
import asyncio
from pathlib import Path

import openai
import pyarrow as pa

import asyncdata as ad

MODEL = "text-embedding-3-small"
SCHEMA = pa.schema({"id": pa.int64(), "embedding": pa.list_(pa.float32()), "tokens": pa.int32()})


def connect():
    return openai.AsyncOpenAI(max_retries=0)  # Its own retries would hide the 429s from the limit.


async def embed(row, client):
    answer = await client.embeddings.create(model=MODEL, input=row["text"])
    tokens = answer.usage.total_tokens
    return {"id": row["id"], "embedding": answer.data[0].embedding, "tokens": tokens}


async def write_embeddings(rows, name, errors, arguments):
    job = arguments.job
    limit = ad.RateLimit(
        calls=arguments.calls,
        tokens=arguments.tokens,
        estimate=lambda row: len(row["text"]) / 4,
        used=lambda result: result["tokens"],
    )
    passing = (openai.RateLimitError, openai.InternalServerError, openai.APIConnectionError)
    embedded = rows.map(
        embed,
        resource=connect,
        concurrency=ad.AUTOTUNE,
        deterministic=False,
        limit=limit,
        retry=ad.Retry(4, on=passing, jitter=0.5),
        timeout=60,
        journal=job / f"journal-{name}",
    )
    return await ad.write_parquet(
        embedded, job / "embeddings", schema=SCHEMA, name=name, errors=errors, part_seconds=10
    )


async def main(arguments):
    job = arguments.job
    rows = ad.read_parquet(arguments.texts, columns=["id", "text"])
    # Also before a retry, so that all failures are known. A finished job makes no calls.
    written = await write_embeddings(rows, "part", job / "failed", arguments)
    if arguments.only_failed:
        if not written.errors:
            print("No row has failed.")
            return
        # A recorded input is only a JSON copy, so the rows come from the original files.
        failures = await ad.read_jsonl(job / "failed").to_list()
        ids = {failure["input"]["id"] for failure in failures if failure["input"]}
        failed = rows.filter(lambda row: row["id"] in ids)
        written = await write_embeddings(failed, "retry", job / "failed-again", arguments)
    print(f"{written.rows} rows in {len(written.files)} files, {written.errors} errors")


async def make_sample(folder, count):
    rows = ad.range(count).map(lambda at: {"id": at, "text": f"Text {at}." + " Word" * (at % 40)})
    await ad.write_parquet(rows, folder, progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("texts", help="a folder of Parquet files")
    parser.add_argument("job", type=Path, help="a local folder for the results")
    parser.add_argument("--calls", type=int, default=12_000, help="allowed in a minute")
    parser.add_argument("--tokens", type=int, default=1_000_000, help="allowed in a minute")
    parser.add_argument(
        "--only-failed", action="store_true", help="then retry the rows that failed"
    )
    parser.add_argument("--sample", type=int, metavar="ROWS", help="first make up the texts")
    given = parser.parse_args()
    if given.sample:
        asyncio.run(make_sample(given.texts, given.sample))
    asyncio.run(main(given))
