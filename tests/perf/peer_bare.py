"""The limit: a loop with stdlib JSON and no retries, store or scores. Arguments: JOB.json {aiohttp,httpx2}."""

import asyncio
import base64
import json
import re
import sys
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

import uvloop

job = json.loads(Path(sys.argv[1]).read_text())
URL, HEADERS = f"{job['url']}/chat/completions", {"Content-Type": "application/json"}
slots = defaultdict(lambda: asyncio.Semaphore(job["concurrency"]))

if sys.argv[2] == "aiohttp":
    import aiohttp

    def new_client():
        return aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0))

    async def post(client, body):
        async with client.post(URL, data=body, headers=HEADERS) as response:
            return await response.read()
else:
    import httpx2

    def new_client():
        return httpx2.AsyncClient(limits=httpx2.Limits(max_connections=None), timeout=None)

    async def post(client, body):
        return (await client.post(URL, content=body, headers=HEADERS)).content


@lru_cache(64)
def data_url(path):
    return "data:image/jpeg;base64," + base64.b64encode(Path(path).read_bytes()).decode()


async def ask(client, model, content, *earlier):
    async with slots[model]:
        body = json.dumps({"model": model, "messages": [*earlier, {"role": "user", "content": content}]})
        return json.loads(await post(client, body.encode()))["choices"][0]["message"]["content"]


async def work(client, questions, out):
    for question in questions:
        image = {"type": "image_url", "image_url": {"url": data_url(question["image"])}}
        replies = [await ask(client, "model", [image, {"type": "text", "text": question["text"]}])]
        if prompts := job["prompts"]:
            replies.append(await ask(client, "extractor", prompts["extract"].format(input_text=replies[0])))
            claims = re.findall(r'\("(.*)", "(.*)", "(.*)"\)', replies[1])
            texts = [prompts["judge"].format(question["references"], question["objects"], claim) for claim in claims]
            system = {"role": "system", "content": prompts["system"]}
            replies += await asyncio.gather(*(ask(client, "judge", text, system) for text in texts))
        print(json.dumps(replies), file=out)


async def main(out):
    questions = iter(job["questions"])
    async with new_client() as client:
        await asyncio.gather(*(work(client, questions, out) for _ in range(job["concurrency"])))


with Path("replies.jsonl").open("w") as replies_file:
    uvloop.run(main(replies_file))
