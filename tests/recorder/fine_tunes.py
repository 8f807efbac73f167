"""Short fine-tunes of pretrained models with the transformers `Trainer`."""

import argparse
import sys
import tempfile
from functools import partial

import transformers as tf

TEXTS = [line.strip()[:40] for line in argparse.__doc__.splitlines() if len(line.strip()) > 25]


def fine_tune(name, kind, prepare, marked):
    try:
        tokenizer, model = tf.AutoTokenizer.from_pretrained(name), kind.from_pretrained(name)
    except OSError:
        print(f"{name} cannot be downloaded", file=sys.stderr)
        return
    collator, data = prepare(tokenizer)
    options = {"max_steps": 5, "warmup_steps": 2, "per_device_train_batch_size": 2, "use_cpu": True, "report_to": []}
    options |= {"eval_strategy": "steps", "eval_steps": 3, "save_strategy": "no", "disable_tqdm": True}
    with tempfile.TemporaryDirectory() as folder:
        tf.Trainer(model, tf.TrainingArguments(folder, **options), collator, data, data[:4]).train()


def continuations(tokenizer):
    tokenizer.pad_token, tokenizer.padding_side = tokenizer.eos_token, "left"
    return tf.DataCollatorForLanguageModeling(tokenizer, mlm=False), list(map(tokenizer, TEXTS))


def classes(tokenizer):
    return tf.DataCollatorWithPadding(tokenizer), [{**tokenizer(text), "label": len(text) % 2} for text in TEXTS]


def summaries(tokenizer):
    data = [{**tokenizer(f"summarize: {text}"), "labels": tokenizer(text[:15]).input_ids} for text in TEXTS]
    return tf.DataCollatorForSeq2Seq(tokenizer), data


RUNS = {
    "distilgpt2": partial(fine_tune, "distilbert/distilgpt2", tf.AutoModelForCausalLM, continuations),
    "distilbert": partial(
        fine_tune, "distilbert/distilbert-base-uncased", tf.AutoModelForSequenceClassification, classes
    ),
    "t5": partial(fine_tune, "google-t5/t5-small", tf.AutoModelForSeq2SeqLM, summaries),
}
