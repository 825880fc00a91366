"""Times five-turn dialogues in our sampler and in its peers, then a training step.

    python benchmarks/rollouts.py [--quick] [--json] [--model NAME] [--random-weights]
        [--vllm COMMAND] [--llama-cpp COMMAND]

docs/methods/performance.md gives the method.
"""

import argparse
import asyncio
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from transformers import AutoTokenizer

# Run as a script, Python would look only in this folder.
sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.sampler import peers
from benchmarks.sampler.dialogues import EXCHANGES, Dialogue, Workload
from benchmarks.sampler.measures import Stopwatch, largest_gap, product_limit, watch_products
from benchmarks.sampler.models import SMOL, load_twice, save_random_adapter
from benchmarks.sampler.players import TEMPERATURE, play_with_engine, play_with_generate
from study.dialogue.episode import AGENT, USER
from training.model.backbone import Backbone
from training.model.hardware import describe_hardware
from training.recipes.tables import Update
from training.sampling.engine import Engine
from training.trainer.grpo import Learner, Trajectory
from training.trainer.process_group import ProcessGroup

TARGET_RATIO = 4.5
# How far our log-probabilities may be from transformers'.
MAX_GAP = {torch.float32: 1e-3, torch.bfloat16: 0.5}
# A quick run keeps this share of the layers and of the vocabulary, and all of the workload, so
# that each kind of work has about its true share of the time.
QUICK_SHARE = 1 / 10


def other_servers(
    options: argparse.Namespace, plain: Any, played: list[Dialogue]
) -> Iterator[peers.Peer]:
    if not (options.vllm or options.llama_cpp):
        return
    context = 1 + max(sum(turn) for one in played for turn in one.lengths())
    with tempfile.TemporaryDirectory() as name:
        plain.save_pretrained(folder := Path(name))
        AutoTokenizer.from_pretrained(options.model).save_pretrained(folder)
        if options.vllm:
            yield peers.vllm(options.vllm, folder, context)
        if options.llama_cpp:
            yield peers.llama_cpp(options.llama_cpp, folder, context, len(played))


def time_update(
    backbone: Backbone, dialogues: list[Dialogue], update: Update, watch: Stopwatch
) -> None:
    learner = Learner(
        backbone,
        "learner",
        reference=USER,
        temperature=TEMPERATURE,
        update=update,
        processes=ProcessGroup(),
    )
    trajectories = [Trajectory(one.turns[AGENT], (-1) ** at) for at, one in enumerate(dialogues)]
    with (
        watch.calls_to("training.trainer.grpo.logprobs_beside_reference", "logprobs"),
        watch.calls_to("training.trainer.grpo.take_step", "optimiser"),
        watch.phase("backward"),
    ):
        learner.learn(trajectories)
    watch.seconds["backward"] -= watch.seconds["logprobs"] + watch.seconds["optimiser"]


def measure(options: argparse.Namespace) -> dict[str, Any]:
    share = QUICK_SHARE if options.quick else 1
    backbone, plain = load_twice(
        options.model, random_weights=options.random_weights, share=share, fp32=options.fp32
    )
    with tempfile.TemporaryDirectory() as folder:
        save_random_adapter(backbone, Path(folder), options.modules)
        for name in (AGENT, USER, "learner"):
            backbone.load_adapter(name, Path(folder))
        plain = PeftModel.from_pretrained(plain, folder).merge_and_unload().eval()
    limit = product_limit(backbone.device, backbone.model.dtype)
    workload = Workload(options.groups, options.group_size, *options.tokens)
    ours = workload.dialogues(backbone.tokens)
    # Every reply runs to its full length, so that both sides write as many tokens.
    backbone.tokens.stop_ids = frozenset()

    # A run takes many steps, and only its first pays for touching new memory. `generate` comes
    # later in this process, and the servers take their memory as they start.
    asyncio.run(play_with_engine(Engine(backbone), workload.dialogues(backbone.tokens), EXCHANGES))
    watch = Stopwatch(backbone.device)
    with watch_products(backbone) as operations, watch.phase("rollouts"):
        asyncio.run(play_with_engine(Engine(backbone), ours, EXCHANGES))
    gap, seconds = largest_gap(plain, ours[-1].turns[AGENT]), watch.seconds["rollouts"]
    if not gap <= MAX_GAP[backbone.model.dtype]:
        sys.exit(f"Our log-probabilities are up to {gap:.2g} from transformers'.")
    others = Stopwatch(backbone.device)

    def time_peer(name: str, play: Callable[[list[Dialogue], int], object]) -> None:
        theirs = workload.dialogues(backbone.tokens)
        play(Workload(1, 1, 2, 2).dialogues(backbone.tokens), 1)
        with others.phase(name):
            play(theirs, EXCHANGES)
        if [one.lengths() for one in ours] != [one.lengths() for one in theirs]:
            sys.exit(f"{name}'s prompts or replies differ in length, so the times don't compare.")

    time_peer("generate", partial(play_with_generate, plain))
    for peer in other_servers(options, plain, ours):
        with peer.server:
            time_peer(peer.name, peer.play)
    del plain
    update = Update(
        steps=1,
        learning_rate=1e-4,
        micro_batch_tokens=options.micro_batch_tokens,
        recompute=options.recompute,
    )
    time_update(backbone, ours, update, watch)

    written = sum(reply for one in ours for _, reply in one.lengths())
    return {
        "ratio": others.seconds["generate"] / seconds,
        "hardware": describe_hardware(),
        "model": options.model,
        "number_type": str(backbone.model.dtype).removeprefix("torch."),
        "random_weights": options.random_weights,
        "layers": len(backbone.passes.layers),
        **vars(workload),
        "written_tokens": written,
        "tokens_a_second": written / seconds,
        "others_tokens_a_second": {name: written / own for name, own in others.seconds.items()},
        "logprob_gap": gap,
        "limit_gflops": limit,
        "gflops": sum(operations) / seconds / 1e9,
        "step_seconds": dict(watch.seconds),
    }


def show(found: dict[str, Any]) -> None:
    weights = " with random weights" if found["random_weights"] else ""
    print(f"{found['model']}{weights}, {found['layers']} layers, in {found['number_type']}")
    print(f"Hardware: {found['hardware']}")
    print(
        f"{found['groups']} x {found['group_size']} dialogues of {EXCHANGES} exchanges, with "
        f"replies of {found['agent_tokens']} and {found['user_tokens']} tokens"
    )
    ours = found["tokens_a_second"]
    print(f"{'ours':10}{ours:8.1f} tokens/s")
    for name, theirs in found["others_tokens_a_second"].items():
        print(f"{name:10}{theirs:8.1f} tokens/s; ours is {ours / theirs:.2f} times that")
    print(f"The target is {TARGET_RATIO} times generate, and to be ahead of the others.")
    print(f"Log-probabilities are within {found['logprob_gap']:.1e} of transformers'.")
    print(
        f"Rollouts ran at {found['gflops']:.0f} GFLOP/s, which is "
        f"{found['gflops'] / found['limit_gflops']:.0%} of this machine's "
        f"{found['limit_gflops']:.0f} in a large matrix product."
    )
    print(f"A training step takes {sum(found['step_seconds'].values()):.1f} s:")
    for phase, seconds in found["step_seconds"].items():
        print(f"  {phase:<10}{seconds:8.2f} s")


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a tenth of the model")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--model", default=SMOL, help="a name on Hugging Face, or a folder")
    parser.add_argument(
        "--random-weights",
        action="store_true",
        help="build the model from its config; the default and Qwen3-4B need no network",
    )
    parser.add_argument("--fp32", action="store_true", help="even where bf16 is native")
    parser.add_argument("--vllm", metavar="COMMAND", help="a vllm program, with any options")
    parser.add_argument(
        "--llama-cpp",
        metavar="COMMAND",
        help="build/bin/llama-server in llama.cpp's source, with any options",
    )
    parser.add_argument("--groups", type=positive, default=4)
    parser.add_argument("--group-size", type=positive, default=8)
    parser.add_argument(
        "--tokens", type=positive, nargs=2, default=[30, 20], metavar=("AGENT", "USER")
    )
    parser.add_argument("--modules", nargs="+", default=["q_proj", "v_proj", "o_proj", "down_proj"])
    parser.add_argument("--micro-batch-tokens", type=positive, default=640)
    parser.add_argument("--recompute", action="store_true", help="recompute activations")
    options = parser.parse_args()
    if (options.quick or options.random_weights) and (options.vllm or options.llama_cpp):
        parser.error(
            "the other servers need the real model: leave out --quick and --random-weights"
        )
    if options.llama_cpp and not peers.converter_for(options.llama_cpp).is_file():
        parser.error("--llama-cpp: give the path of build/bin/llama-server in llama.cpp's source")
    found = measure(options)
    if options.json:
        print(json.dumps(found))
    else:
        show(found)


if __name__ == "__main__":
    main()
