import base64
import json

import pytest
import torch
from transformers import AutoConfig

from counterplay.backends.chat import Chat
from counterplay.backends.loading import load_base, load_context, load_tokenizer, pick_device
from counterplay.errors import InputError
from counterplay.tasks.record import Message


def test_a_bfloat16_checkpoint_loads_as_float32_on_a_cpu_unless_asked(random_base, tmp_path):
    random_base("gpt2").bfloat16().save_pretrained(tmp_path)
    model = load_base(str(tmp_path), "cpu")
    assert (model.dtype, model.training) == (torch.float32, False)
    assert load_base(str(tmp_path), "cpu", "bfloat16").dtype == torch.bfloat16
    assert load_context(str(tmp_path)) == 64


def test_a_folder_without_a_model_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="save_pretrained"):
        load_base(str(tmp_path))


def test_cut_off_weights_are_bad_input(random_base, tmp_path):
    random_base("llama").save_pretrained(tmp_path)
    weights = tmp_path / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(InputError, match="cannot load the model"):
        load_base(str(tmp_path), "cpu")


def test_a_checkpoint_that_lacks_weights_is_not_filled_with_random_ones(random_base, tmp_path):
    random_base("llama").model.save_pretrained(tmp_path)
    with pytest.raises(InputError, match=r"lm_head\.weight"):
        load_base(str(tmp_path), "cpu")


def test_a_gpu_that_is_not_there_is_bad_input():
    with pytest.raises(InputError, match=r"model\.device=cpu"):
        pick_device("cuda:99")


def test_mistrals_own_tokenizer_file_and_a_processors_template_are_read(tmp_path):
    controls = ["<unk>", "<s>", "</s>", "[INST]", "[/INST]", "<pad>"]
    tekken = {
        "config": {"pattern": ".", "default_vocab_size": 262, "default_num_special_tokens": 6},
        "vocab": [{"rank": n, "token_bytes": base64.b64encode(bytes([n])).decode()} for n in range(256)],
        "special_tokens": [{"rank": n, "token_str": text} for n, text in enumerate(controls)],
    }
    template = "<s>{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}"
    AutoConfig.for_model("mistral3").save_pretrained(tmp_path)
    (tmp_path / "tekken.json").write_text(json.dumps(tekken))
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = load_tokenizer(str(tmp_path))
    assert (Chat(tokenizer).prompt((Message("user", "a"),)), tokenizer.eos_token_id) == ((1, 3, 6 + 97, 4), 2)
