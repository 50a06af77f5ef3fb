import subprocess
import sys
from pathlib import Path

import pytest

from tests.network import on_loopback_alone


@pytest.mark.timeout(900)
def test_faults_and_autoscaling_on_two_ray_nodes():
    """Ray Serve listens on all interfaces, so the scenarios get a network of their own."""
    scenarios = Path(__file__).with_name("scenarios.py")
    command = on_loopback_alone(sys.executable, "-m", "pytest", "-x", "--tb=short", scenarios)
    assert subprocess.call(command) == 0
