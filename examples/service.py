"""A web service with a batched endpoint and a streamed one. It needs fastapi and uvicorn.

python examples/service.py
curl 'http://127.0.0.1:8000/score?x=3'; curl 'http://127.0.0.1:8000/rows?count=5'
"""

import asyncio
import json
from contextlib import asynccontextmanager

import numpy as np
import uvicorn
from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import StreamingResponse

import asyncdata as ad

open_streams = set()


def model(inputs):
    """One call for many requests, as a model on an accelerator wants."""
    return np.tanh(np.array(inputs) / 10).tolist()


@asynccontextmanager
async def lifespan(app):
    async with ad.Batcher(model, max_size=32, max_wait=0.005) as app.state.batcher:
        yield


app = FastAPI(lifespan=lifespan)


async def disconnect(request):
    while (await request.receive())["type"] != "http.disconnect":
        pass


async def submit_while_connected(request, x):
    """FastAPI does not cancel a handler whose client hangs up, so this cancels the request."""
    answer = asyncio.create_task(app.state.batcher.submit(x))
    gone = asyncio.create_task(disconnect(request))
    try:
        await asyncio.wait([answer, gone], return_when=asyncio.FIRST_COMPLETED)
        if not answer.done():
            raise HTTPException(499, "the client has hung up")
        return answer.result()
    finally:
        answer.cancel()
        gone.cancel()


@app.get("/score")
async def score(request: Request, x: float):  # FastAPI validates x, so it cannot fail a batch.
    try:
        return {"score": await submit_while_connected(request, x)}
    except ad.OverloadedError:
        raise HTTPException(503, "too many requests") from None


async def fetch_row(number):
    await asyncio.sleep(0.01)  # A database, say.
    return json.dumps({"row": number}) + "\n"


class PipelineResponse(StreamingResponse):
    """Owns its iterator, so that a client that hangs up closes the pipeline at once."""

    async def __call__(self, *arguments):
        open_streams.add(self)
        try:
            async with self.body_iterator:
                await super().__call__(*arguments)
        finally:
            open_streams.discard(self)


@app.get("/rows")
async def rows(count: int):
    lines = ad.range(count).map(fetch_row, concurrency=8).open()
    return PipelineResponse(lines, media_type="application/x-ndjson")


if __name__ == "__main__":
    uvicorn.run(app, host="127.0.0.1", port=8000)
