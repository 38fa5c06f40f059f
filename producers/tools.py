"""Running a vendor's program, for the few facts that no file or library gives."""

import subprocess


def run_tool(*command: str, timeout_s: float) -> str:
    """Its output. Every failure is an OSError, and a program that is not installed a FileNotFoundError."""
    try:
        result = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout_s,
        )
    except subprocess.TimeoutExpired:
        raise OSError(f"{command[0]} gave no answer in {timeout_s:g} s") from None
    if result.returncode and not result.stdout.strip():
        raise OSError(f"{command[0]} failed: {result.stderr.strip() or result.returncode}")
    return result.stdout
