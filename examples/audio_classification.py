"""Train a small network to tell sounds apart, from random half-second clips of FLAC, MP3 and Ogg files.

Run it with `python examples/audio_classification.py`. It makes its own sounds, and works in a temporary folder.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch import nn

import chunkstore as cs

RATE = 16000
CLASSES = ["whistle", "buzz", "hiss"]
FIELDS = {"audio": cs.Field((None, 1), "audio", rate=RATE), "label": cs.Field((), "int64", classes=CLASSES)}


def recording(rng, label):
    """The bytes of a file, of any format, rate and length. For a real folder, use `cs.convert`."""
    rate = int(rng.choice([16000, 22050, 44100]))
    turns = rng.uniform(200, 600) * np.arange(int(rate * rng.uniform(0.4, 2))) / rate
    noise = rng.standard_normal(len(turns))
    wave = {"whistle": np.sin(2 * np.pi * turns), "buzz": 2 * (turns % 1) - 1, "hiss": noise / 3}[label]
    soundfile.write(file := io.BytesIO(), 0.4 * wave + 0.005 * noise, rate, format=rng.choice(["FLAC", "MP3", "OGG"]))
    return {"audio": file.getvalue(), "label": label}


def spectrogram(clips):
    """From (batch, samples, 1) to (batch, frequencies, times)."""
    power = torch.stft(clips[..., 0], 256, 256, window=torch.hann_window(256), return_complex=True).abs()
    return (power + 1e-2).log() / 3


with tempfile.TemporaryDirectory() as folder:
    rng = np.random.default_rng(0)
    sounds = cs.from_rows(Path(folder, "sounds"), (recording(rng, label) for label in CLASSES * 30), fields=FIELDS)
    parts = sounds.split({"train": 0.8, "test": 0.2}, stratify="label")  # by file, before any clip is cut
    train, test = (part.clips("audio", RATE // 2, per_row=4, pad=0) for part in parts.values())

    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv1d(129, 32, 3), nn.ReLU(), nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(32, 3))
    optimizer = torch.optim.Adam(model.parameters(), 0.003)
    for batch in train.to_pytorch(batch_size=16, shuffle=True, epochs=5):
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(spectrogram(batch["audio"])), batch["label"]).backward()
        optimizer.step()

    (batch,) = test.to_pytorch(batch_size=len(test))
    is_right = model(spectrogram(batch["audio"])).argmax(1) == batch["label"]
    print(f"Accuracy on clips of held-out files: {is_right.float().mean():.3f}")
