import pytest

from mcptop.lifecycle.definition import Definition, changed_fields, fingerprint
from mcptop.lifecycle.last_words import last_meaningful_line
from mcptop.lifecycle.reasons import describe_exit

PYTHON = """Traceback (most recent call last):
  File "a.py", line 1, in <module>
    main()
    ^^^^^^
RuntimeError: no client

"""
GROUP = """  + Exception Group Traceback (most recent call last):
  | ExceptionGroup: unhandled errors in a TaskGroup (1 sub-exception)
  +-+---------------- 1 ----------------
    |   File "a.py", line 9, in serve
    | KeyError: 'region'
    +------------------------------------"""
NODE = """    throw err;
    ^

Error: Cannot find module 'left-pad'
Require stack:
- /srv/index.js
    at Module._load (node:internal/modules/cjs/loader:1043:27)
    at node:internal/main/run_main_module:28:49 {
  code: 'MODULE_NOT_FOUND',
  requireStack: [ '/srv/index.js' ]
}

Node.js v20.20.2"""
NPM = """npm error code E404
npm error 404 Not Found - GET nope
npm error A complete log of this run can be found in: /tmp/debug.log"""
GO = """panic: runtime error: invalid memory address or nil pointer dereference
[signal SIGSEGV: segmentation violation code=0x1 addr=0x0 pc=0x47b1c4]

goroutine 1 [running]:
sort.Slice({0x484a20?, 0xc000010018?}, 0xc000076740)
\t/go/src/sort/slice.go:29 +0xc5
exit status 2"""
RUST = """thread 'main' panicked at src/main.rs:2:5:
no such table
note: run with `RUST_BACKTRACE=1` environment variable to display a backtrace"""


@pytest.mark.parametrize(
    ("stderr", "line"),
    [
        (PYTHON, "RuntimeError: no client"),
        (GROUP, "KeyError: 'region'"),
        (NODE, "Error: Cannot find module 'left-pad'"),
        (NPM, "npm error 404 Not Found - GET nope"),
        (GO, GO.partition("\n")[0]),
        (RUST, "no such table"),
        ("ValueError: handled earlier\nset API_KEY first", "set API_KEY first"),
        ("\n---\n", None),
        ("docker: no such image\n\nRun 'docker run --help' for more", "docker: no such image"),
        (
            "No version is set for node\nConsider adding one:\nnodejs 22",
            "No version is set for node",
        ),
        ("Starting up\nPlease set API_KEY", "Please set API_KEY"),
        ("Error: handled\n    at f (a.js:1:1)\nthe pool is empty", "the pool is empty"),
    ],
    ids=lambda value: (value or "nothing")[:20].strip(),
)
def test_the_reason_is_the_line_that_names_the_cause(stderr, line):
    assert last_meaningful_line(stderr.split("\n")) == line


def test_a_signal_is_named():
    described = [describe_exit(code) for code in (3, -9, 137)]
    assert described == ["exit 3", "killed by SIGKILL", "exit 137 (SIGKILL)"]


def test_a_difference_names_fields_and_never_values():
    old = Definition("npx", ("a",), {"KEY": "old-secret", "SAME": "1"})
    new = Definition("npx", ("b",), {"SAME": "1", "KEY": "new-secret", "MORE": ""})
    assert changed_fields(old, new) == ["args", "env.KEY", "env.MORE"]
    assert fingerprint(old) != fingerprint(new)
    assert fingerprint(old) == fingerprint(
        Definition("npx", ("a",), dict(reversed(old.env.items())))
    )
