"""Remembers how the user has arranged the app, in a small JSON file in the state folder.

The file is a convenience, so no fault in it ever stops the app. Several apps may be open at once.
Each therefore writes only the fields that it changes, over what the file holds at that moment.
"""

import os
import tempfile

import msgspec
from msgspec import Struct

from mcptop import home
from mcptop.ui.draw.columns import Sort

FILE_NAME = "preferences.json"


class Preferences(Struct, frozen=True, kw_only=True, omit_defaults=True):
    theme: str | None = None
    sorts: dict[str, tuple[Sort, bool]] = {}
    """Maps a tab's name to its sort, and to whether that sort is reversed."""
    hides_panes: bool = False
    """True if the rows fill the screen, with no pane below them."""
    hidden_tiles: frozenset[str] = frozenset()
    """The names of the panes that a large terminal leaves out of its tiles."""


class PreferenceFile:
    """Holds the current preferences. With no `path` they last only as long as the app."""

    def __init__(self, path: str | None = None) -> None:
        self._path = path
        self.problem: str | None = None
        """A notice for the user, if the file could not be read or written."""
        self.current = self._read()

    @classmethod
    def of_user(cls) -> "PreferenceFile":
        return cls(os.path.join(home.state_folder(), FILE_NAME))

    def update(self, **changes: object) -> None:
        """Sets these fields of the preferences, and saves them if any has changed."""
        changed = msgspec.structs.replace(self.current, **changes)
        if changed == self.current:
            return
        self.current = changed
        if self._path is None:
            return
        stored = msgspec.structs.replace(self._read(), **changes)
        self.problem = None
        try:
            folder = home.make_private(os.path.dirname(self._path))
            with tempfile.TemporaryDirectory(dir=folder) as drafts:
                draft = os.path.join(drafts, FILE_NAME)
                with open(draft, "wb") as file:
                    file.write(msgspec.json.encode(stored))
                os.replace(draft, self._path)
        except OSError as error:
            self.problem = f"The preferences cannot be saved in {self._path}: {error.strerror}."

    def _read(self) -> Preferences:
        if self._path is None:
            return Preferences()
        try:
            with open(self._path, "rb") as file:
                return msgspec.json.decode(file.read(), type=Preferences)
        except FileNotFoundError:
            pass
        except (OSError, ValueError, RecursionError, msgspec.DecodeError) as error:
            why = error.strerror if isinstance(error, OSError) else error
            self.problem = f"The preferences in {self._path} are ignored: {why}."
        return Preferences()
