"""Installs of this working tree, run from outside it. They reuse the tests' own copies of the libraries."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import urllib.request
import zipfile
from pathlib import Path

import pytest

from tests.support.programs import REPOSITORY, require, wait_until
from tests.support.samples import query
from tools.local_kafka import free_port

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    require("git")
    clone = tmp_path_factory.mktemp("clone") / "rackpulse"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "__pycache__")
    shutil.copytree(REPOSITORY, clone, symlinks=True, ignore=ignored)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
        subprocess.run([*git, *arguments], cwd=clone, check=True)
    return clone


@pytest.fixture(scope="module")
def wheel(clone):
    subprocess.run([sys.executable, "-m", "build"], cwd=clone, check=True)  # By way of the sdist.
    [wheel] = clone.glob("dist/*.whl")
    return wheel


def install(folder, *arguments):
    if not folder.exists():
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    pip = [sys.executable, "-m", "pip", "--python", folder / "bin/python"]
    subprocess.run([*pip, "install", "-q", "--no-compile", *arguments], check=True)
    return folder / "bin/rackpulse"


def test_the_wheel_has_one_top_level_package(wheel):
    folders = {Path(name).parts[0] for name in zipfile.ZipFile(wheel).namelist()}
    assert {folder for folder in folders if not folder.endswith(".dist-info")} == {"rackpulse"}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_up_with_the_dashboard(source, wheel, clone, programs, tmp_path):
    rackpulse = install(tmp_path / "venv", "--no-deps", wheel if source == "wheel" else f"git+file://{clone}")
    # A path file adds the libraries without running their path files, so the editable install stays out.
    [site] = tmp_path.glob("venv/lib/*/site-packages")
    (site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    up = programs.start(rackpulse, "up", "--data", "store", "--port", free_port(), cwd=tmp_path)
    browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor())
    assert browser.open(up.link).status == 200
    wait_until(lambda: query(tmp_path / "store", "from cpu"))
    up.interrupt()

    page = f"""
import rackpulse, streamlit.testing.v1 as testing
assert rackpulse.__file__.startswith({str(site)!r})
page = testing.AppTest.from_file({str(site / "rackpulse/app/pages/main.py")!r}, default_timeout=60).run()
assert not page.exception and page.title[0].value == "Overview", page
page.switch_page("node/page.py").run()
assert not page.exception and any("Cores busy" in one.proto.body for one in page.get("html")), page
"""
    subprocess.run(
        [rackpulse.with_name("python"), "-c", page], cwd=tmp_path, env={"RACKPULSE_DATA": "store"}, check=True
    )


def test_the_slim_install_runs_the_agent_and_explains_what_it_lacks(wheel, programs, tmp_path):
    requirements = REPOSITORY / "requirements-agent.txt"
    declared = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["dependencies"]
    assert {line for line in requirements.read_text().splitlines() if line[0] != "#"} < set(declared)
    install(tmp_path / "venv", "-r", requirements, "-c", REPOSITORY / "constraints.txt")
    rackpulse = install(tmp_path / "venv", "--no-deps", wheel)

    programs.start(rackpulse, "agent", "--spool", tmp_path / "spool", "--duration", 2).finish()
    programs.rackpulse(
        "process", "--spool", tmp_path / "spool", "--data", tmp_path / "s", "--duration", 0
    ).finish()
    assert query(tmp_path / "s", "from cpu")
    for command in (["top", "--once"], ["doctor"]):
        assert "CPU" in subprocess.run([rackpulse, *command], capture_output=True, text=True).stdout.upper()
    (tmp_path / "host/proc").mkdir(parents=True)
    health = subprocess.run(
        [rackpulse, "health", "--root", tmp_path / "host"], capture_output=True, text=True
    )
    assert (health.returncode, health.stdout[:4], health.stderr) == (0, "fit:", "")
    on_loopback = ["--nodes", "a,b", "--launcher", "env", "--method", "tcp", "--seconds", 0.1]
    slim_workers = os.environ | {"RACKPULSE_CHECK_WORKER": str(rackpulse)}
    programs.rackpulse("check", *on_loopback, "--data", tmp_path / "s", env=slim_workers).finish()
    refusal = subprocess.run([rackpulse, "sql", "select 1"], capture_output=True, text=True)
    assert refusal.stderr == "Error: this command needs the package duckdb, which a slim install lacks\n"
