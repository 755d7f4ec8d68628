"""A crash's reason names the cause in what real runtimes and launchers print as they die."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from mcptop.lifecycle.last_words import last_meaningful_line
from mcptop.lifecycle.reasons import is_signal
from mcptop.redaction import plain_text

NO_CORE = ["sh", "-c", 'ulimit -c 0; exec "$@"', "sh"]
GO_PANIC = """package main
import "sort"
func main() { var p *int; sort.Slice([]int{1, 2}, func(a, b int) bool { return *p > a }) }"""
GO_OVERFLOW = """package main
import "runtime/debug"
func f(n int) int { return f(n+1) + 1 }
func main() { debug.SetMaxStack(1 << 16); f(0) }"""
FAILING_INSTALL = """{"name": "a", "version": "1.0.0",
"scripts": {"install": "node -e \\"throw new RangeError('no prebuilt binary')\\""}}"""

# Each case is a command, the text of the file that its last word names, and the reason.
CASES = {
    "python-error": ("python a.py", "{}['region']", r"KeyError: 'region'"),
    "python-syntax": ("python a.py", "\nx = = 1", r"SyntaxError: invalid syntax \(.*a\.py:2\)"),
    "python-indent": ("python a.py", "\n\n x = 1", r"IndentationError: .* \(.*a\.py:3\)"),
    "python-segv": (
        "python -X faulthandler a.py",
        "import os; os.kill(os.getpid(), 11)",
        "Fatal Python error: Segmentation fault",
    ),
    "python-killed": (
        "python a.py",
        "import os; os.write(2, b'ValueError: handled\\nready\\n'); os.kill(os.getpid(), 9)",
        None,
    ),
    "node-syntax": ("node a.js", "\nx = = 1", r"SyntaxError: Unexpected token '=' \(/.*a\.js:2\)"),
    "node-esm-syntax": ("node a.mjs", "\nx = = 1", r"SyntaxError: .* \(/.*a\.mjs:2\)"),
    "node-module": ("node a.js", "require('nope')", "Error: Cannot find module 'nope'"),
    "node-two-lines": ("node a.js", "throw Error('no key\\nRead the docs')", "Error: no key"),
    "node-heap": (
        "node --max-old-space-size=16 a.js",
        "for (const a = [];;) a.push({a})",
        "FATAL ERROR: .*heap out of memory",
    ),
    "uv-package": (
        "uv tool run --offline nope",
        None,
        "(error: )?No solution found.*nope was not.*",
    ),
    "uv-spawn": ("uv run --offline nope", None, "error: Failed to spawn: `?nope`?: No such file.*"),
    "npm-package": ("npm exec --offline --yes nope", None, r"npm \S+ request to .*nope failed.*"),
    "npm-no-project": ("npm start", None, r"npm \S+ enoent .*package\.json.*"),
    "npm-script": ("npm start -- package.json", "{}", r'npm \S+ Missing script: "start"'),
    "npm-install": (
        "npm install --offline ./dep",
        FAILING_INSTALL,
        "RangeError: no prebuilt binary",
    ),
    "go-panic": ("go run a.go", GO_PANIC, "panic: runtime error: invalid memory address.*"),
    "go-overflow": ("go run a.go", GO_OVERFLOW, "fatal error: stack overflow"),
    "go-syntax": (
        "go run a.go",
        "package main\nfunc main() { = }",
        r".*a\.go:2:\d+: syntax error.*",
    ),
}


@pytest.mark.parametrize(("command", "source", "reason"), CASES.values(), ids=CASES)
def test_the_reason_names_the_cause_in_real_output(tmp_path, command, source, reason):
    name, *arguments = command.split()
    program = sys.executable if name == "python" else shutil.which(name)
    if program is None:
        pytest.skip(f"needs {name}")
    if source is not None:
        file = tmp_path / arguments[-1].replace("./dep", "dep/package.json")
        file.parent.mkdir(exist_ok=True)
        file.write_text(source)
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "UV_PYTHON": sys.executable}
    # The cases share Go's cache, since compiling its standard library takes seconds.
    env |= {"GOCACHE": str(tmp_path.parent / "go"), "GOTOOLCHAIN": "local", "GOTELEMETRY": "off"}
    env["npm_config_update_notifier"] = "false"
    done = subprocess.run(
        [*NO_CORE, program, *arguments], cwd=tmp_path, env=env, capture_output=True, timeout=120
    )
    lines = list(map(plain_text, done.stderr.splitlines()))
    found = last_meaningful_line(lines, by_signal=is_signal(done.returncode))
    assert done.returncode and lines
    assert re.fullmatch(reason, found or "") if reason else found is None, "\n".join(lines)


@pytest.mark.parametrize(
    ("line", "is_error"),
    [
        ("notes starting run 4", False),
        ("no config given, so the defaults apply", False),
        ("INFO loaded the error codes", False),
        ("KeyError: 'region'", True),
        ("panic: nil map", True),
        ("could not reach the database", True),
        ("connect ECONNREFUSED 127.0.0.1:5432", True),
    ],
)
def test_a_line_from_well_before_the_death_counts_only_if_it_looks_like_an_error(line, is_error):
    assert last_meaningful_line([line, ""], recent=[""]) == (line if is_error else None)
    assert last_meaningful_line([line], recent=[line]) == line
