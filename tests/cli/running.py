import json
import subprocess
import sys

from typer.testing import CliRunner

from monitor.cli import app

MAINSIGHT = [sys.executable, "-m", "monitor.cli"]
# The smallest network that is of use: a reservoir, and two pipes in a row.
PIPELINE = (
    "[RESERVOIRS]\nR 50\n[JUNCTIONS]\nA 0 5\nB 0 5\n[PIPES]\np1 R A 500 150 100\np2 A B 500 150 100\n"
    "[OPTIONS]\nUnits LPS\n[END]\n"
)


def mainsight(*arguments, status=0, **options):
    done = subprocess.run([*MAINSIGHT, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options)
    assert done.returncode == status, done.stderr
    assert "Traceback" not in done.stderr
    return done


def invoke(*arguments, **options):
    """Run a command in this process, which is quicker, and lets its `InputError` through."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False, **options)


def printed_events(done):
    return [json.loads(line) for line in done.stdout.splitlines()]
