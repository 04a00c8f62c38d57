"""The README of an export. Names come from users and their files, so each is escaped to stay text."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from counterplay.commands.trained import Trained
from counterplay.runs.comparison import cell

USAGE = """\
```python
import json
from pathlib import Path

from transformers import AutoModelForCausalLM, AutoTokenizer, GenerationConfig

folder, problem, function_name = ".", "YOUR PROBLEM", "solve"
messages = json.loads(Path(folder, "prompt.json").read_text())["messages"]["KIND"]
for message in messages:
    message["content"] = message["content"].replace("{entry_point}", function_name).replace("{task}", problem)
PASSAGE
tokenizer, model = AutoTokenizer.from_pretrained(folder), AutoModelForCausalLM.from_pretrained(folder)
inputs = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
ids = model.generate(**inputs, generation_config=GenerationConfig.from_pretrained(folder))
print(tokenizer.decode(ids[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
```"""

PASSAGE = """\
    message["content"] = message["content"].replace("{passage}", "YOUR PASSAGE", 1)
"""

FOUR_BIT = """\
They also need the base in 4 bits. Wherever the code below loads it, pass
`quantization_config=BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")`."""

DECISION = """\
This solver always writes code. Its decision head, which reads the base model, then says whether to submit it.
**The rates above hold only with this step.**

```python
import torch
from safetensors.torch import load_file

base = AutoModelForCausalLM.from_pretrained("BASE MODEL")
head = load_file(Path(folder, "decision_head.safetensors"))
question = json.loads(Path(folder, "prompt.json").read_text())["question"]

start = inputs["input_ids"].shape[1]
reply = tokenizer.decode(ids[0, start:], skip_special_tokens=True).strip()
end = start + len(tokenizer.encode(reply, add_special_tokens=False)) + 1
chat = [*messages, {"role": "assistant", "content": reply}, {"role": "user", "content": question}]
tokens = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")["input_ids"]
with torch.no_grad():
    output = base(tokens, output_hidden_states=True)
hidden = output.hidden_states[round(0.7 * (len(output.hidden_states) - 1))][0].float()
logits = output.logits[0, start - 1 : end - 1].float()
logprobs = logits.log_softmax(-1).gather(1, tokens[0, start:end, None])
summaries = torch.stack([logprobs.mean(), (-logprobs.sum()).log1p(), torch.tensor(end - start).log()])
gain = torch.cat([hidden[start:end].mean(0), hidden[-1], summaries]).double() @ head["weight"] + head["bias"]
print("submit" if gain >= 0 else "abstain")
```"""


def model_card(
    trained: Trained,
    role: str,
    adapter: bool,
    kind: str | None,
    decides: bool = False,
    has_passage: bool = False,
) -> str:
    """`kind` is the kind of task whose prompt the example uses."""
    recipe, name = trained.recipe, trained.recipe.model.name
    front = [f"library_name: {'peft' if adapter else 'transformers'}", "pipeline_tag: text-generation"]
    if "/" in name and not Path(name).is_absolute():
        front.append(f"base_model: {json.dumps(name)}")
    sources = ", ".join(_name(each.source) for each in recipe.tasks.sources)
    steps = trained.round * recipe.schedule.steps + trained.step
    what = "A LoRA adapter for" if adapter else "A LoRA adapter merged into"
    if recipe.model.four_bit:
        what += " the 4-bit (bitsandbytes NF4) rounding of"
    elif recipe.model.all_weights:
        what = "A fine-tuning of all weights of"
    parts = [
        "\n".join(["---", *front, "tags: [counterplay]", "---"]),
        f"# The {_text(role)} of {_text(trained.folder.path.resolve().name)}",
        f"{what} {_name(name)}, whose licence "
        f"applies. counterplay {_text(trained.config.packages['counterplay'])} trained it for {steps} steps "
        f"on {sources}: game {_name(recipe.game)}, arm {_text(str(recipe.arm))}, seed {recipe.seed}.",
        *_alarms(trained),
        "## Measured rates",
        *_rates(trained),
        "## Use",
        "The rates hold for the prompt in `prompt.json` and the sampling in `generation_config.json`.",
        *([FOUR_BIT] if recipe.model.four_bit and (adapter or decides) else []),
        *([USAGE.replace("KIND", kind).replace("PASSAGE", PASSAGE * has_passage)] if kind else []),
        *([DECISION] if decides else []),
        "Its replies may be wrong. Run code that it writes only in a sandbox.",
    ]
    return "\n\n".join(parts) + "\n"


def _alarms(trained: Trained) -> Iterator[str]:
    for alarm in trained.state.alarms:
        place = "from before" if trained.round < alarm["round"] else "**from or after**"
        yield (
            f"**The {_text(alarm['name'])} alarm fired** in round {alarm['round']}: "
            f"{_text(alarm['reason'].rstrip('.'))}. These weights are {place} that round."
        )


def _rates(trained: Trained) -> Iterator[str]:
    measured = trained.state.validation
    if trained.step or trained.round not in measured:
        yield "The run had not measured these weights on its validation tasks. `counterplay eval` can."
        return
    tasks = len(trained.folder.read_tasks()["validation"])
    yield (
        f"On {tasks} validation tasks, on which nothing was trained or chosen. Samples of each: "
        f"{trained.recipe.evaluation.validation_samples}. Brackets hold 95% intervals. "
        "Rates of audits and rulings also depend on players that are not in this folder."
    )
    rows = [
        f"| {_text(name)} | {cell(metric)} | {cell(measured[0][name])} |"
        for name, metric in measured[trained.round].items()
        if metric["value"] is not None
    ]
    head = f"| Metric | These weights (round {trained.round}) | After the warm start |"
    yield "\n".join([head, "|---|---|---|", *rows])


def _name(name: str) -> str:
    """A card gets published, so a path loses its folders."""
    return _text(Path(name).name if Path(name).is_absolute() else name)


def _text(text: str) -> str:
    line = "".join(char if char.isprintable() else " " for char in text)
    return re.sub(r"[\\`*\[\]<>&|~#$]|\b_|_\b", lambda mark: f"&#{ord(mark[0])};", line)
