"""`tutlib finetune` against a DINOv2 probe script and fastai's `fine_tune(3)`, as whole processes.

    python benchmarks/own_photos.py DIRECTORY... [--tools tutlib probe fastai] [--seed N]

Each DIRECTORY has class directories under train/ and test/; `hard_tasks.py` writes some. fastai must be installed.
Run it twice if weights are not cached.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PROBE_SCRIPT = """
import sys, timm, torch
from sklearn.linear_model import LogisticRegressionCV
from sklearn.metrics import balanced_accuracy_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torchvision import datasets, transforms
model = timm.create_model("vit_small_patch14_dinov2.lvd142m", pretrained=True, img_size=168).eval()
normalize = transforms.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
resize = transforms.Resize((168, 168), transforms.InterpolationMode.BICUBIC)
transform = transforms.Compose([resize, transforms.ToTensor(), normalize])
def extract_features(split):
    dataset = datasets.ImageFolder(f"{sys.argv[1]}/{split}", transform)
    with torch.no_grad():
        features = [model(images) for images, _ in torch.utils.data.DataLoader(dataset, 16)]
    return torch.cat(features).numpy(), dataset.targets
regression = LogisticRegressionCV(Cs=[0.003, 0.03, 0.3], cv=3, class_weight="balanced", scoring="balanced_accuracy")
probe = make_pipeline(StandardScaler(), regression).fit(*extract_features("train"))
features, labels = extract_features("test")
print(balanced_accuracy_score(labels, probe.predict(features)))
"""
FASTAI_SCRIPT = """
import sys
from fastai.vision.all import BalancedAccuracy, ImageDataLoaders, Resize, set_seed, vision_learner
set_seed(int(sys.argv[2]))
loaders = ImageDataLoaders.from_folder(sys.argv[1], valid="test", item_tfms=Resize(224), bs=32)
learner = vision_learner(loaders, "resnet18.tv_in1k", metrics=BalancedAccuracy())
with learner.no_bar(), learner.no_logging():
    learner.fine_tune(3)
print(learner.recorder.values[-1][-1])
"""
SCRIPTS = {"probe": PROBE_SCRIPT, "fastai": FASTAI_SCRIPT}


def run_tool(tool: str, directory: str, seed: str) -> float:
    """Return the tool's balanced accuracy on the test split."""
    if tool in SCRIPTS:
        output = subprocess.check_output(
            [sys.executable, "-W", "ignore", "-c", SCRIPTS[tool], directory, seed]
        )
        return float(output.split()[-1])
    with tempfile.TemporaryDirectory() as output_directory:
        arguments = ["finetune", directory, "--out", output_directory, "--seed", seed]
        subprocess.check_output([sys.executable, "-m", "tutlib", *arguments])
        return json.loads(Path(output_directory, "metrics.json").read_bytes())["balanced_accuracy"]


def main() -> None:
    tools = ["tutlib", *SCRIPTS]
    parser = argparse.ArgumentParser()
    parser.add_argument("directories", nargs="+")
    parser.add_argument("--tools", nargs="+", choices=tools, default=tools)
    parser.add_argument("--seed", default="0")
    arguments = parser.parse_args()
    for directory in arguments.directories:
        for tool in arguments.tools:
            start_time = time.perf_counter()
            error = 1 - run_tool(tool, directory, arguments.seed)
            seconds = time.perf_counter() - start_time
            print(
                f"{Path(directory).name:<20} {tool:<8} balanced error {error:6.1%} {seconds:6.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
