import subprocess
import sys

PRINT_HELP = """
import sys
from tutlib.cli import main

main(["--help"], standalone_mode=False)
for name in main.commands:
    main([name, "--help"], standalone_mode=False)
sys.exit("torch" in sys.modules or "nbformat" in sys.modules)
"""


def test_help_does_not_import_torch():
    process = subprocess.run([sys.executable, "-c", PRINT_HELP], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    for name in ("lab", "run", "data", "slides", "handout", "grade", "finetune", "predict"):
        assert f" {name} [OPTIONS]" in process.stdout
