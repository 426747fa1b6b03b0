"""Times csteer beside the plain way, with the same model, dtype, threads and inputs."""

import argparse
import json
import sys
import time
from typing import Any

import torch
from transformers import AutoConfig, AutoModelForImageTextToText

from benchmarks.cases import Cases
from csteer.models.engine import Engine
from csteer.models.loading import describe_hardware, fastest_dtype, load_chat, pick_device
from csteer.models.settings import ModelSettings

WORK = ("vectors", "rollouts", "plan", "decoding")


def load(settings: ModelSettings, random_weights: bool) -> Engine:
    if not random_weights:
        return Engine.load(settings)
    device = pick_device(settings.device)
    with device:
        dtype = fastest_dtype(device) if settings.dtype == "auto" else settings.dtype
        model = AutoModelForImageTextToText.from_config(
            AutoConfig.from_pretrained(settings.id), dtype=getattr(torch, dtype)
        )
    return Engine(model, load_chat(settings, model.config), settings)


def print_table(results: dict[str, Any]) -> None:
    print(
        *(f"{name}: {results[name]}" for name in ("model", "engine", "dtype", "hardware", "threads", "prefill")),
        sep="\n",
    )
    print(f"\n{'work':10}{'way':18}{'runs':>5}{'median s':>10}{'ratio':>8}{'peak MB':>9}{'difference':>12}")
    for work in filter(results.__contains__, WORK):
        for name, way in results[work]["ways"].items():
            print(
                f"{work:10}{name:18}{way['runs']:5}{way['seconds']:10.2f}"
                f"{way['ratio']:8.2f}{way['peak_mb']:9.0f}{way['difference']:12.1e}"
            )
    for work in filter(results.__contains__, WORK):
        if notes := {
            name: value for name, value in results[work].items() if name not in ("ratio", "difference", "ways")
        }:
            print(f"{work}: {notes}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--model", default=ModelSettings.id, help="a hub name or a folder")
    parser.add_argument("--random-weights", action="store_true", help="build the model from its config alone")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--frames", type=int, default=1, help="more than 1 makes each picture a video")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--only", choices=WORK, action="append")
    parser.add_argument("--batched-only", action="store_true", help="leave out the plain way that is not batched")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU seconds, for a machine that is busy")
    options = parser.parse_args(arguments)

    engine = load(ModelSettings(options.model, dtype=options.dtype), options.random_weights)
    clock = time.process_time if options.cpu_time else time.perf_counter
    cases, model = Cases(engine, options.repeats, options.frames, clock, not options.batched_only), engine.model
    results = {"model": options.model, "dtype": str(model.dtype), "hardware": describe_hardware(model.device)}
    results |= {"engine": engine.description, "threads": torch.get_num_threads(), "prefill": cases.prefill()}
    for work in options.only or WORK:
        print(f"timing {work}", file=sys.stderr)
        results[work] = getattr(cases, work)()
        if work in ("vectors", "rollouts"):
            each = results[work]["ways"]["csteer"]["seconds"] / results[work].get("pictures", 1)
            results[work]["minutes_for_1024_pictures"] = each * 1024 / 60
    print(json.dumps(results, indent=2)) if options.json else print_table(results)


if __name__ == "__main__":
    main()
