"""Compare two commits with asv, and fail if the second is slower, larger or less accurate.

Among a hundred measurements on a shared machine, some differ by chance. So whatever one quick
pass flags is measured again at length, and only what is flagged each time counts.
"""

import argparse
import re
import subprocess
import sys
from pathlib import Path

ASV = [sys.executable, "-m", "asv"]
FACTOR = 1.15
PASSES = [
    ["--attribute=rounds=3", "--no-stats"],  # too few samples for a test not to miss things
    ["--attribute=rounds=5"],
    ["--attribute=rounds=5"],
]
# A row of asv's table that got worse (+), or that now fails (!). Its last cell is the name.
FLAGGED = re.compile(r"^\| [+!] .*\| (\S+(?:\(.*\))?) *\|$", re.MULTILINE)


def asv(*arguments):
    """Run asv, showing its output as it comes. Return its exit status and that output."""
    command = [*ASV, *arguments]
    root, lines = Path(__file__).parent.parent, []
    with subprocess.Popen(command, cwd=root, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line)
    return process.returncode, "".join(lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("base")
    parser.add_argument("head", nargs="?", default="HEAD")
    parser.add_argument("--bench", action="append", default=[], help="only names that match")
    options = parser.parse_args()

    subprocess.run([*ASV, "machine", "--yes"], stdout=subprocess.DEVNULL, check=True)
    patterns = options.bench
    for settings in PASSES:
        status, output = asv(
            "continuous",
            "--show-stderr",
            f"--factor={FACTOR}",
            *settings,
            *(f"--bench={pattern}" for pattern in patterns),
            options.base,
            options.head,
        )
        if status == 0:
            print("No regression.")
            return
        flagged = FLAGGED.findall(output)
        if not flagged:
            sys.exit("asv failed; see above.")
        patterns = [f"^{re.escape(name)}$" for name in flagged]
    sys.exit(f"Worse in each of {len(PASSES)} passes: {', '.join(flagged)}")


if __name__ == "__main__":
    main()
