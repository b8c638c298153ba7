"""Runs the tests in real ComfyUI: the one in `COMFYUI_DIR`, or else both pinned ones. Arguments go to pytest."""

import os
import subprocess
import sys

import environment


def main() -> None:
    environment.enter()
    runs: dict[object, list[str]] = {environment.host_dir(): []}
    if not os.environ.get("COMFYUI_DIR"):
        runs[environment.pinned_host(environment.OLDEST)] = ["-m", "not newest_only"]
    tests = environment.ROOT / "tests"
    command = [sys.executable, "-m", "pytest", "-c", str(tests / "pytest.ini"), "-n", "2", "--dist", "loadgroup", "-q"]
    for host, selection in runs.items():
        print(f"Testing in {host}", flush=True)
        variables = {**os.environ, "COMFYUI_DIR": str(host), "OMP_NUM_THREADS": "1"}
        status = subprocess.call([*command, *selection, *sys.argv[1:]], cwd=tests, env=variables)
        if status and not (selection and status == 5):  # 5: the arguments left no test for the older host
            sys.exit(status)


if __name__ == "__main__":
    main()
