"""Trains a small convolutional net to tell which quarter of an image is brightest, under torch.compile."""

import argparse

import torch
from torch import nn
from torch.nn import functional


class Stage(nn.Module):
    def __init__(self, channels_in, channels_out):
        super().__init__()
        self.convolution = nn.Conv2d(channels_in, channels_out, 3, padding=1, bias=False)
        self.norm = nn.BatchNorm2d(channels_out)

    def forward(self, x):
        x = self.norm(self.convolution(x))
        return functional.max_pool2d(functional.relu(x), 2)


class ConvNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stages = nn.Sequential(Stage(3, width), Stage(width, 2 * width))
        self.head = nn.Linear(8 * width, 4)

    def forward(self, images):
        features = functional.adaptive_avg_pool2d(self.stages(images), 2)
        return self.head(features.flatten(1))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    device = "cuda" if torch.cuda.is_available() else "cpu"
    batch, side, width = (256, 128, 64) if device == "cuda" else (32, 32, 16)
    torch.manual_seed(0)
    model = ConvNet(width).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    compiled = torch.compile(model)

    for step in range(1, steps + 1):
        images = torch.rand(batch, 3, side, side, device=device)
        labels = functional.adaptive_avg_pool2d(images.mean(1), 2).flatten(1).argmax(1)
        loss = functional.cross_entropy(compiled(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
