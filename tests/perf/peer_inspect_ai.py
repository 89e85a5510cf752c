"""inspect-ai with no display, scorer, live log or logged images; it keeps the replies. Argument: JOB.json."""

import asyncio
import json
import re
import sys
from pathlib import Path

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import ChatMessageSystem, ChatMessageUser, ContentImage, ContentText, GenerateConfig, get_model
from inspect_ai.solver import generate, solver

job = json.loads(Path(sys.argv[1]).read_text())
prompts, config = job["prompts"], GenerateConfig(max_connections=job["concurrency"])
model, extractor, judge = (
    get_model(f"openai-api/local/{name}", base_url=job["url"], api_key="none", config=config)
    for name in ("model", "extractor", "judge")
)


@solver
def extract_and_judge():
    async def solve(state, _):
        async def verdict(claim):
            text = prompts["judge"].format(state.metadata["references"], state.metadata["objects"], claim)
            return await judge.generate([ChatMessageSystem(content=prompts["system"]), ChatMessageUser(content=text)])

        extracted = await extractor.generate(prompts["extract"].format(input_text=state.output.completion))
        await asyncio.gather(*map(verdict, re.findall(r'\("(.*)", "(.*)", "(.*)"\)', extracted.completion)))
        return state

    return solve


samples = [
    Sample(
        input=[ChatMessageUser(content=[ContentImage(image=question["image"]), ContentText(text=question["text"])])],
        metadata={key: question[key] for key in ("references", "objects")} if prompts else None,
    )
    for question in job["questions"]
]
(log,) = inspect_ai.eval(
    inspect_ai.Task(dataset=samples, solver=[generate(), extract_and_judge()] if prompts else generate()),
    model=model,
    max_samples=job["concurrency"],
    display="none",
    score=False,
    ctl_server=False,
    log_realtime=False,
    log_images=False,
    log_model_api=False,
    log_buffer=len(samples),
    log_header_only=True,
)
sys.exit(log.status != "success")
