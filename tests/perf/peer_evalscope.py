"""evalscope on the answers, as its own general VQA benchmark with no metric. Argument: JOB.json."""

import json
import sys
from pathlib import Path

from evalscope import TaskConfig, run_task

job = json.loads(Path(sys.argv[1]).read_text())
Path("data").mkdir()
with Path("data/questions.jsonl").open("w") as rows:
    for question in job["questions"]:
        image = {"type": "image_url", "image_url": {"url": question["image"]}}
        messages = [{"role": "user", "content": [image, {"type": "text", "text": question["text"]}]}]
        print(json.dumps({"messages": messages, "answer": "none"}), file=rows)

run_task(
    TaskConfig(
        model="model",
        api_url=job["url"],
        eval_type="openai_api",
        datasets=["general_vqa"],
        dataset_args={
            "general_vqa": {
                "local_path": "data",
                "subset_list": ["questions"],
                "metric_list": [],
                "primary_metric": None,
            }
        },
        dataset_dir="cache",
        eval_batch_size=job["concurrency"],
        collect_perf=False,
    )
)
