"""Finds the command that starts a server in the code that is given to `sh -c`."""

import re
import shlex

ASSIGNMENT = re.compile(r"[A-Za-z_][\w-]*=")
_PLUMBING = ("cd", "tee", "wait", "exit", "true", ":", "fi", "done", "}", "grep")


def last_command(code: str, operands: list[str]) -> tuple[list[str], str]:
    """Returns the words of the last command that does work, and the folder of the last `cd`.

    Redirections and leading assignments are dropped, and `operands` replace `$@`. Both results are
    empty if the code cannot be split into words.
    """
    lexer = shlex.shlex(code[:4096].replace("\n", " ; "), posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    commands: list[list[str]] = [[]]
    try:
        for token in lexer:
            if token and not token.strip("&|;()"):
                commands.append([])
            elif token and not token.strip("<>&"):
                next(lexer, None)
                if commands[-1] and commands[-1][-1] in ("0", "1", "2"):
                    commands[-1].pop()
            elif commands[-1] or not ASSIGNMENT.match(token):
                commands[-1] += operands if token == "$@" else [token]
    except ValueError:
        return [], ""
    folders = [each[1] for each in commands if len(each) == 2 and each[0] == "cd"]
    last = next((each for each in reversed(commands) if each and each[0] not in _PLUMBING), [])
    return last, folders[-1] if folders else ""
