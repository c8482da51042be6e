import os
import subprocess
import sys

import pytest

from tutlib._utils.threads import SPIN_COUNT
from tutlib.course.tools import runner


@pytest.fixture(autouse=True)
def remove_wait_policy(monkeypatch):
    monkeypatch.delenv("OMP_WAIT_POLICY", raising=False)
    monkeypatch.delenv("GOMP_SPINCOUNT", raising=False)


def run_python(code, **environment):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, check=True)


@pytest.mark.skipif(sys.platform != "linux", reason="only GNU OpenMP displays its spin count")
def test_openmp_runtime_uses_passive_wait_policy():
    settings = run_python("import tutlib, torch", OMP_DISPLAY_ENV="VERBOSE").stderr
    assert "OMP_WAIT_POLICY = 'PASSIVE'" in settings
    assert f"GOMP_SPINCOUNT = '{SPIN_COUNT}'" in settings


def test_user_wait_policy_is_kept():
    code = "import os, tutlib; print(os.environ['OMP_WAIT_POLICY'], 'GOMP_SPINCOUNT' in os.environ)"
    assert run_python(code, OMP_WAIT_POLICY="ACTIVE").stdout.split() == ["ACTIVE", "False"]


def test_kernel_has_wait_policy_before_first_import():
    ((output,),) = runner.execute_cells(["import os; print(os.environ['OMP_WAIT_POLICY'], end='')"])
    assert output.text == "PASSIVE"
