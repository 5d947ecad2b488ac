"""Checks episodes of several turns against transformers, TRL and PyTorch.

An observation must have the tokens that apply_chat_template() puts between two of the assistant's
turns, and that TRL's tool loop appends. Training on such episodes must match TRL's GRPOTrainer with
the observations masked, and PPO as it is written out here with masks. A token is a letter there.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import datasets
import torch
import transformers
from check_estimators import EOS, LETTERS, PROMPTS, RATE, SAMPLES, write_inputs
from check_learned_tokens import EXAMPLE, SPECIAL
from check_methods import require_close, require_same_change
from check_models import Policy, Scorer, parse_rows, require
from conversations import ASK, CALL, TOOLS, Json
from published_templates import published_templates
from tally import Tally
from trainer_runs import quiet_on_one_thread, train_quietly
from trl import GRPOConfig, GRPOTrainer
from trl_settings import COMPARABLE

# ---- Observations ----

MORE_SPECIAL = ["<|tool_response>", "<tool_call|>", "</assistant>"]  # Gemma 4's and Laguna's
FEW = "qwen3|qwen2_5|llama3_1|gptoss|gemma4|glm4moe|deepseekv3|phi3"
SEEN = 'It is "24 °C".'
RESULT = {"role": "tool", "name": "get_weather", "content": SEEN}
SECOND_CALL = CALL | {"id": "call00002"}
# The checker's observation, the row's variables, and the messages that they stand for.
OBSERVATIONS: dict[str, tuple[Any, Json, list[Json]]] = {
    "user": (
        SEEN,
        {},
        [{"role": "assistant", "content": "Zürich"}, {"role": "user", "content": SEEN}],
    ),
    "tool": (
        SEEN,
        {"tools": TOOLS},
        [
            {"role": "assistant", "content": "", "tool_calls": [CALL | {"id": "call00001"}]},
            RESULT | {"tool_call_id": "call00001"},
        ],
    ),
    "two tools": (
        [RESULT, RESULT],
        {"tools": TOOLS},
        [
            {
                "role": "assistant",
                "content": "",
                "tool_calls": [CALL | {"id": "call00001"}, SECOND_CALL],
            },
            RESULT | {"tool_call_id": "call00001"},
            RESULT | {"tool_call_id": "call00002"},
        ],
    ),
}


def their_observation(tokenizer: Any, source: str, kind: str) -> list[int] | None:
    """All that follows the assistant's words or last argument; None if the template cannot."""
    _, variables, messages = OBSERVATIONS[kind]
    try:
        text = tokenizer.apply_chat_template(
            [ASK, *messages],
            chat_template=source,
            add_generation_prompt=True,
            tokenize=False,
            **variables,
        )
    except Exception:
        return None
    before, found, _ = text.partition("24 ")
    if not found or "'city': " in before:  # a message that the template wants in another form
        return None
    return list(tokenizer.encode(text[before.rindex("Zürich") + len("Zürich") :]))


def trl_observation(tokenizer: Any, source: str, end: int) -> list[int] | None:
    tokenizer.eos_token = tokenizer.decode([end])
    trainer: Any = SimpleNamespace(
        _is_vlm=False,
        _tokenizer=tokenizer,
        processing_class=tokenizer,
        chat_template=source,
        chat_template_kwargs={},
    )
    try:
        return list(GRPOTrainer._get_tool_suffix_ids(trainer, [RESULT]))
    except Exception:  # TRL takes only templates that leave earlier turns as they are
        return None


def check_observations(tally: Tally, renderer: Path, folder: Path, names: str) -> None:
    """TRL's are the templates of the models that people train with tools."""
    templates = {
        k: v for k, v in published_templates().items() if re.fullmatch(f"trl/({names})", k)
    }
    tokenizer: Any = transformers.AutoTokenizer.from_pretrained(EXAMPLE)
    specials = sorted({token for source in templates.values() for token in SPECIAL.findall(source)})
    specials += MORE_SPECIAL
    tokenizer.add_special_tokens({"bos_token": "<s>", "extra_special_tokens": specials})
    tokenizer.save_pretrained(folder)
    cases = []
    for number, (name, source) in enumerate(templates.items()):
        (folder / f"{number}.jinja").write_text(source)
        for kind, (observation, variables, _) in OBSERVATIONS.items():
            if ids := their_observation(tokenizer, source, kind):
                given: Json = {"folder": str(folder), "template": str(folder / f"{number}.jinja")}
                given |= {"variables": variables, "observation": observation}
                cases.append((name, kind, ids, given | {"written": "get_weather, Zürich"}))

    def render(lines: list[Json]) -> list[Any]:
        text = "".join(json.dumps(line) + "\n" for line in lines)
        run = subprocess.run([renderer], input=text, capture_output=True, text=True, check=True)
        return list(map(json.loads, run.stdout.splitlines()))

    # After a stop string the turn is closed for the model. Its first token says how a model would.
    closed = render([given for *_, given in cases])
    ends = [ids[0] if isinstance(ids, list) else -1 for ids in closed]
    stopped = render([c[-1] | {"stop": e, "last": e} for c, e in zip(cases, ends, strict=True)])
    counts: Counter[str] = Counter()
    for (name, kind, theirs, _), whole, rest in zip(cases, closed, stopped, strict=True):
        with tally.check(f"{name}, {kind}"):
            if isinstance(whole, str):
                require(bool(re.search('leaves out ("tools"|all "tool_calls")', whole)), whole)
                counts["refused"] += 1
                continue
            left = tokenizer.decode(theirs[: -len(whole)])
            wrong = f"{tokenizer.decode(whole)!r}, not the end of {tokenizer.decode(theirs)!r}"
            require(theirs[-len(whole) :] == whole and "24 " in tokenizer.decode(whole), wrong)
            # What is left is the rest of the model's own turn, so it holds no role and no header.
            require(not re.search("user|ipython|result|response|output", left, re.I), wrong)
            require(kind != "user" or not left.strip(), wrong)
            is_token = whole[0] in tokenizer.all_special_ids
            require(not is_token or rest == whole[1:], f"after the token: {rest}")
            counts["apply_chat_template"] += 1
            if kind == "tool" and (trl := trl_observation(tokenizer, templates[name], whole[0])):
                # TRL repeats a stop token that opens the next turn, as GLM's does.
                require(
                    trl in (rest, whole),
                    f"{tokenizer.decode(rest)!r}, not {tokenizer.decode(trl)!r}",
                )
                counts["TRL's tool loop"] += 1
    tally.verdict(f"equal to: {dict(counts)}", None if counts["TRL's tool loop"] else "too few")


# ---- Training ----

STEPS, LONGEST = 3, 14
GAMMA, LAMBDA, KL_WEIGHT = 0.95, 0.8, 0.3

CHECKER = """
import json, sys
for line in sys.stdin:
    row = json.loads(line)
    if row["last_turn"] or row["answer"].startswith("a"):
        reply = {"score": row["answer"].count(row["liked"]) + 0.3 * row["turn"]}
    else:
        reply = {"observation": "abc"[: len(row["answer"]) % 4]}
    print(json.dumps(reply), flush=True)
"""


def run_ours(quartet: Path, folder: Path, command: str) -> tuple[list[Json], list[Json]]:
    """The steps' metrics, and every episode with its ids and the mask of its own."""
    line = (
        f"{command} --data_path rows --threads 1 --output_dir out --overwrite --max_turns 3 "
        f"--stop f --num_samples_per_prompt {SAMPLES} --max_answer_seq_len {LONGEST} "
        "--lr_scheduler_type constant --reward_workers 2 --reward_command"
    )
    words = [str(quartet), *line.split(), shlex.join([sys.executable, "checker.py"])]
    done = subprocess.run(words, cwd=folder, capture_output=True, text=True)
    require(done.returncode == 0, done.stderr[-500:])
    episodes = parse_rows((folder / "out" / "groups.jsonl").read_text())
    for episode in episodes:
        ids: list[int] = []
        own: list[int] = []
        last = {"role": "assistant", "content": episode["answer"]}
        for turn in [*episode.get("history", []), last]:
            is_own = turn["role"] == "assistant"
            ids += map(LETTERS.index, turn["content"])
            if is_own and not turn["content"].endswith("f") and len(ids) < LONGEST:
                ids.append(len(LETTERS))
            own += [int(is_own)] * (len(ids) - len(own))
        episode |= {"ids": ids, "own": own, "asked": list(map(LETTERS.index, episode["prompt"]))}
    require(sum(0 in episode["own"] for episode in episodes) > 3, "too few observations")
    lines = parse_rows((folder / "out" / "metrics.jsonl").read_text())
    return [line for line in lines if line["event"] == "train"], episodes


def compare_grpo(quartet: Path, folder: Path, options: Json) -> None:
    flags = " ".join(f"--{name} {value}" for name, value in options.items())
    command = f"grpo --model base --learning_rate {RATE} --max_steps {STEPS} --ppo_epochs 2 {flags}"
    ours, episodes = run_ours(quartet, folder, command)

    def replay(prompts: list[str], _: Any) -> Json:
        taken = [
            episodes.pop(next(i for i, e in enumerate(episodes) if e["prompt"] == prompt))
            for prompt in prompts
        ]
        keys = {"prompt_ids": "asked", "completion_ids": "ids", "env_mask": "own", "got": "reward"}
        return {key: [e[name] for e in taken] for key, name in keys.items()} | {"logprobs": None}

    def reward(got: list[float], **_: Any) -> list[float]:
        return got

    config = GRPOConfig(
        output_dir=str(folder / "trl"),
        num_generations=SAMPLES,
        num_iterations=2,
        max_steps=2 * STEPS,
        max_completion_length=LONGEST,
        per_device_train_batch_size=len(PROMPTS) * SAMPLES,
        learning_rate=RATE,
        **COMPARABLE,
        **options,
    )
    trainer: Any = GRPOTrainer(
        model=str(folder / "base"),
        reward_funcs=reward,
        args=config,
        train_dataset=datasets.Dataset.from_dict({"prompt": PROMPTS}),
        processing_class=transformers.AutoTokenizer.from_pretrained(folder / "base", pad_token=EOS),
        rollout_func=replay,
    )
    train_quietly(trainer)
    require(not episodes, f"TRL left {len(episodes)} episodes unused")
    errors = []
    for own, key in {"actor_loss": "loss", "actor_grad_norm": "grad_norm"}.items():
        theirs = torch.tensor([line[key] for line in trainer.state.log_history if key in line])
        errors.append(require_close([s[own] for s in ours], theirs.view(STEPS, -1).mean(1), key))
    start, actor = (Policy.from_pretrained(folder / name) for name in ("base", "out"))
    change = require_same_change(start, actor, trainer.model)
    print(f"losses within {errors[0]:.1e}, gradient norms {errors[1]:.1e}, change {change:.1e}")


def compare_ppo(quartet: Path, folder: Path) -> None:
    actor = Policy.from_pretrained(folder / "base")
    reference = Policy.from_config(actor.config)
    critic = Scorer.from_pretrained(folder / "base", num_labels=1)
    torch.nn.init.normal_(critic.score.weight, std=0.2)
    for model, name in ((reference, "reference"), (critic, "critic")):
        model.save_pretrained(folder / name)
        transformers.AutoTokenizer.from_pretrained(folder / "base").save_pretrained(folder / name)
    (ours,), episodes = run_ours(
        quartet,
        folder,
        "ppo --actor_model base --critic_model critic --ref_model reference --max_steps 1 "
        f"--gamma {GAMMA} --lam {LAMBDA} --kl_coef {KL_WEIGHT} --no_center_rewards "
        "--no_whiten_advantages",
    )
    policy_terms, value_terms, kl = [], [], 0.0
    for episode in episodes:
        ids = torch.tensor([episode["asked"] + episode["ids"]])
        first = len(episode["asked"]) - 1
        logprobs, others = (
            model(ids)
            .logits[0, first:-1]
            .log_softmax(-1)
            .gather(1, ids[0, first + 1 :, None])[:, 0]
            for model in (actor, reference)
        )
        values = critic.score(critic.model(ids).last_hidden_state)[0, first:-1, 0]
        rewards = -KL_WEIGHT * (logprobs - others).detach()
        rewards[-1] += episode["reward"]
        advantage = next_value = 0.0
        for k in reversed(range(len(values))):
            if not episode["own"][k]:  # no time passes in an observation
                continue
            value = values[k].item()
            advantage = rewards[k].item() + GAMMA * (next_value + LAMBDA * advantage) - value
            next_value = value
            policy_terms.append(-advantage * (logprobs[k] - logprobs[k].detach()).exp())
            value_terms.append(0.5 * (values[k] - advantage - value) ** 2)
            kl += (logprobs[k] - others[k]).item() / len(episodes)
    errors = [require_close(ours["kl"], kl, "KL")]
    for name, model, terms in (("actor", actor, policy_terms), ("critic", critic, value_terms)):
        loss = torch.stack(terms).mean()
        norm = torch.nn.utils.get_total_norm(torch.autograd.grad(loss, list(model.parameters())))
        errors.append(require_close(ours[f"{name}_loss"], loss.item(), f"the {name}'s loss"))
        errors.append(require_close(ours[f"{name}_grad_norm"], norm, f"the {name}'s gradient"))
    print(f"KL, losses and gradient norms within {max(errors):.1e}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quartet", type=Path, required=True, help="the program to check")
    parser.add_argument("--render_observations", type=Path, required=True)
    parser.add_argument("--long", action="store_true", help="all of TRL's templates")
    args = parser.parse_args()
    quiet_on_one_thread()

    tally = Tally()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        check_observations(tally, args.render_observations, folder, ".*" if args.long else FEW)
        write_inputs(folder)
        (folder / "checker.py").write_text(CHECKER)
        cases: list[Json] = [
            {"beta": 0.3},
            {"loss_type": "grpo", "importance_sampling_level": "sequence", "beta": 0.3},
        ]
        for options in cases:
            with tally.check(f"grpo, {options}"):
                compare_grpo(args.quartet.absolute(), folder, options)
        with tally.check("ppo"):
            compare_ppo(args.quartet.absolute(), folder)
    return tally.finish()


if __name__ == "__main__":
    sys.exit(main())
