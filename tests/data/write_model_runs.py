"""Writes the healthy dumps of models.tar.xz: tiny models of the transformers library, trained under msprobe.

Needs torch, transformers, peft and mindstudio-probe: python write_model_runs.py OUT [NAME[:TASK:LEVEL:RISK_LEVEL]]...
"""

from functools import partial

import peft
import torch
import transformers as tf
from msprobe_runs import assert_finite, record_all

SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
TEXT = {"vocab_size": 128, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
DECODER = SIZES | TEXT | {"num_key_value_heads": 2, "use_cache": False}
TWO_STACKS = TEXT | {"d_model": 32, "decoder_start_token_id": 1, "use_cache": False}
for stack in ("encoder", "decoder"):
    TWO_STACKS |= {f"{stack}_layers": 1, f"{stack}_attention_heads": 4, f"{stack}_ffn_dim": 64}
T5 = TEXT | {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "decoder_start_token_id": 0}


def text(step, left=False):
    ids = torch.randint(3, 128, (2, 16), generator=torch.Generator().manual_seed(step))
    mask = torch.ones_like(ids)
    mask[1, slice(5) if left else slice(11, None)] = 0
    return {"input_ids": ids * mask, "attention_mask": mask, "labels": ids.masked_fill(mask == 0, -100)}


def images(step):
    return {"pixel_values": torch.randn(2, 3, 16, 16), "labels": torch.tensor([0, 1])}


def spectrograms(step):
    return {"input_features": torch.randn(2, 8, 32), "labels": text(step)["labels"]}


def sounds(step):
    mask = torch.ones(2, 800, dtype=torch.long)
    mask[1, 600:] = 0
    return {"input_values": torch.randn(2, 800), "attention_mask": mask, "labels": torch.randint(3, 32, (2, 4))}


def llama(**options):
    return tf.LlamaForCausalLM(tf.LlamaConfig(**DECODER, **options))


def gpt2(**options):
    return tf.GPT2LMHeadModel(tf.GPT2Config(**TEXT, n_embd=32, n_layer=2, n_head=4, use_cache=False, **options))


def t5(**options):
    return tf.T5ForConditionalGeneration(tf.T5Config(**T5, use_cache=False, **options))


def lora(model, modules):
    return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=modules))


def checkpointed(model):
    model.gradient_checkpointing_enable()
    return model


def train(build, batch, marked, dtype=None):
    model = build().train()
    optimizer = torch.optim.AdamW([each for each in model.parameters() if each.requires_grad], 1e-4)
    scaler = torch.amp.GradScaler("cpu", enabled=dtype == torch.float16)
    for step in range(3):
        inputs = batch(step)
        with marked(model):
            with torch.autocast("cpu", dtype=dtype, enabled=bool(dtype)):
                loss = model(**inputs).loss
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()
        assert_finite(loss, model)


EAGER = {"attn_implementation": "eager"}
WAV2VEC2 = SIZES | {"vocab_size": 32, "conv_dim": (8, 8), "conv_stride": (5, 4), "conv_kernel": (10, 4)}
WAV2VEC2 |= {"num_conv_pos_embeddings": 8, "num_conv_pos_embedding_groups": 2, "feat_extract_norm": "layer"}
WHISPER = TWO_STACKS | {"num_mel_bins": 8, "max_source_positions": 16, "max_target_positions": 32}
SWIN = {"image_size": 16, "patch_size": 2, "embed_dim": 16, "depths": [2], "num_heads": [2], "window_size": 4}
MODELS = {
    "llama-left-padded": (partial(llama, **EAGER), partial(text, left=True)),
    "llama-lora": (lambda: checkpointed(lora(llama(), ["q_proj", "v_proj"])), text, torch.bfloat16),
    "gpt2-fp16": (gpt2, text, torch.float16),
    "bert": (lambda: tf.BertForMaskedLM(tf.BertConfig(**SIZES, **TEXT, **EAGER)), text),
    "roberta-bf16": (lambda: tf.RobertaForMaskedLM(tf.RobertaConfig(**SIZES, **TEXT)), text, torch.bfloat16),
    "t5": (t5, text),
    "t5-lora-fp16": (lambda: lora(t5(), ["q", "v"]), text, torch.float16),
    "bart": (lambda: tf.BartForConditionalGeneration(tf.BartConfig(**TWO_STACKS)), text),
    "mixtral": (
        lambda: tf.MixtralForCausalLM(tf.MixtralConfig(**DECODER, num_local_experts=8, output_router_logits=True)),
        text,
    ),
    "qwen2-fp16": (lambda: tf.Qwen2ForCausalLM(tf.Qwen2Config(**DECODER, **EAGER)), text, torch.float16),
    "mistral": (lambda: tf.MistralForCausalLM(tf.MistralConfig(**DECODER, sliding_window=4)), partial(text, left=True)),
    "bloom-bf16": (
        lambda: tf.BloomForCausalLM(tf.BloomConfig(**TEXT, hidden_size=32, n_layer=2, n_head=4, use_cache=False)),
        text,
        torch.bfloat16,
    ),
    "vit": (lambda: tf.ViTForImageClassification(tf.ViTConfig(**SIZES, image_size=16, patch_size=4)), images),
    "swin": (lambda: tf.SwinForImageClassification(tf.SwinConfig(**SWIN)), images),
    "whisper": (lambda: tf.WhisperForConditionalGeneration(tf.WhisperConfig(**WHISPER)), spectrograms),
    "wav2vec2": (lambda: tf.Wav2Vec2ForCTC(tf.Wav2Vec2Config(**WAV2VEC2)), sounds),
}
RUNS = {
    f"healthy-{name}": partial(train, build, batch, dtype=dtype[0] if dtype else None)
    for name, (build, batch, *dtype) in MODELS.items()
}

if __name__ == "__main__":
    record_all(RUNS)
