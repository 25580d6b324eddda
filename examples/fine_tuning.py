"""Fine-tune a language model on chats with the Hugging Face Trainer, and resume where the last run stopped.

    python examples/fine_tuning.py FOLDER [--chats chats.jsonl] [--steps N]

Each line of the file is {"messages": [{"role": ..., "content": ...}, ...]}. Without one, some are made up. So that
nothing is downloaded, the model is tiny and new, and its tokens are bytes: put your own in `new_model` and `tokens_of`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import transformers
from transformers.trainer_utils import get_last_checkpoint

import chunkstore as cs
import chunkstore_torch

ROW_TOKENS, IGNORED = 128, -100
SEQUENCE = cs.Field((None,), "int32")


def make_up_chats(path):
    with path.open("w") as file:
        for a, b in np.random.default_rng(0).integers(0, 50, (400, 2)).tolist():
            turns = {"user": f"What is {a} + {b}?", "assistant": f"It is {a + b}."}
            print(json.dumps({"messages": [{"role": r, "content": text} for r, text in turns.items()]}), file=file)


def tokens_of(text):
    return list(text.encode())


def tokenized(chat):
    """The model learns only what the assistant says."""
    ids, labels = [], []
    for message in chat["messages"]:
        role, content = tokens_of(f"<{message['role']}>"), tokens_of(f"{message['content']}\n")
        ids += role + content
        labels += [IGNORED] * len(role) + (content if message["role"] == "assistant" else [IGNORED] * len(content))
    return {"input_ids": ids, "labels": labels}


def model_inputs(rows):
    """Where positions start again, the model keeps chats apart, and none is asked to predict the next one's start."""
    labels = np.where(rows["positions"] > 0, rows["labels"], IGNORED).astype(np.int64)
    return {"input_ids": rows["input_ids"], "labels": labels, "position_ids": rows["positions"]}


def new_model():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=256, use_cache=False, **sizes))


class Trainer(transformers.Trainer):
    def get_train_dataloader(self):
        batch_size = self.args.per_device_train_batch_size
        return chunkstore_torch.DataLoader(self.train_dataset, batch_size, shuffle=True, seed=self.args.seed)


class Stop(transformers.TrainerCallback):
    """Stands in for a job that runs out of time."""

    def __init__(self, steps):
        self.steps = steps

    def on_step_end(self, args, state, control, **kwargs):
        if state.global_step == self.steps:
            control.should_save = control.should_training_stop = True


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder", type=Path, help="for the datasets and the checkpoints")
    parser.add_argument("--chats", type=Path, help="a JSON Lines file")
    parser.add_argument("--steps", type=int, help="stop after this step")
    arguments = parser.parse_args()
    folder, run = arguments.folder, arguments.folder / "run"
    run.mkdir(parents=True, exist_ok=True)
    settings = transformers.TrainingArguments(
        str(run), num_train_epochs=3, learning_rate=0.01, logging_steps=10, report_to=[], disable_tqdm=True
    )

    with settings.main_process_first():
        if not (folder / "tokens").exists():
            if arguments.chats is None:
                make_up_chats(folder / "chats.jsonl")
            chats = cs.convert(arguments.chats or folder / "chats.jsonl", folder / "chats", exact=True, overwrite=True)
            chats.map(tokenized, fields={"input_ids": SEQUENCE, "labels": SEQUENCE}).save(folder / "tokens")
    pad = {"input_ids": 0, "labels": IGNORED}
    rows = cs.packing.pack_sequences(cs.open(folder / "tokens"), ["input_ids", "labels"], ROW_TOKENS, pad=pad)

    train, stop = rows.map(model_inputs, batched=True), Stop(arguments.steps)
    trainer = Trainer(model_init=new_model, args=settings, train_dataset=train, callbacks=[stop])
    trainer.train(resume_from_checkpoint=get_last_checkpoint(run))
    print(f"Stopped at step {trainer.state.global_step} of {trainer.state.max_steps}.")


if __name__ == "__main__":
    main()
