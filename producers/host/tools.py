"""Runs a vendor's program, for the few facts that no file or library gives."""

import subprocess
from collections.abc import Mapping

from rackpulse.system.text import to_text


def run_tool(
    *command: str, timeout_s: float, environment: Mapping[str, str] | None = None, must_succeed: bool = False
) -> str:
    """Return the program's output. Every failure is an OSError; a missing program is a FileNotFoundError.

    If the program fails but prints something, that counts as its output, unless it `must_succeed`.
    """
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
            env=environment,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} gave no answer in {timeout_s:g} s") from None
    output = to_text(result.stdout)
    if result.returncode and (must_succeed or not output.strip()):
        raise OSError(f"{command[0]} failed: {to_text(result.stderr).strip() or result.returncode}")
    return output
