import pytest
import torch

from counterplay.backends.loading import load_base, load_context, pick_device
from counterplay.errors import InputError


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
