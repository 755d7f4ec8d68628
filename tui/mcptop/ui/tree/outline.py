"""Flattens a tree of nodes into rows, and remembers the user's folds, filter, marks and cursor.

The nodes are built anew for each update. So the folds and the cursor are stored by id, which is the
path of keys from the root, and they survive any reordering. Until the user folds something, the
outline itself picks the deepest level of unfolding that fits on screen.
"""

from collections.abc import Callable, Hashable, Sequence
from itertools import chain
from typing import TypeVar

from mcptop.ui.draw.columns import Columns, Sort
from mcptop.ui.draw.line import Line, Span, Style
from mcptop.ui.tree.row_filter import RowFilter

Id = tuple[Hashable, ...]
N = TypeVar("N", bound="Node")

ALWAYS, WITH_ROOM, WITH_MUCH_ROOM, ON_REQUEST = range(4)
"""The levels of unfolding. A node unfolds once the outline's level reaches its `unfolds`."""

SLACK = 2
"""A deeper level is chosen only if this many lines stay free, so that rows do not flicker."""

FOLDED, UNFOLDED = "▸ ", "▾ "
"""The indent of a foldable row ends in one of these marks."""


class Node:
    """One item of a tab. A subclass gives its line, and its children if it has any."""

    key: Hashable = None
    """The key is unique among the node's siblings, and stable from one update to the next."""
    foldable = False
    selectable = True
    unfolds = ON_REQUEST

    def children(self) -> Sequence["Node"]:
        return ()

    def search_text(self) -> str:
        """Returns the text that the filter searches."""
        return ""

    def line(self, indent: Span, columns: Columns) -> Line:
        """Returns the node's line, which should begin with `indent`."""
        raise NotImplementedError


class Heading(Node):
    """The row of column titles, which sticks to the top when the rows scroll."""

    key = "heading"
    selectable = False

    def __init__(self, line: Line) -> None:
        self._line = line

    def line(self, indent: Span, columns: Columns) -> Line:
        return self._line


class Row:
    """The line of a node, at its place in the tree."""

    __slots__ = ("_line", "id", "node", "parent", "unfolded")

    def __init__(self, id: Id, node: Node, parent: "Row | None", unfolded: bool) -> None:
        self.id, self.node, self.parent = id, node, parent
        self.unfolded = unfolded
        self._line: Line | None = None

    @property
    def selectable(self) -> bool:
        return self.node.selectable

    def within(self, kind: type[N]) -> N | None:
        """Returns this row's node or its nearest ancestor of that kind, or None."""
        if isinstance(self.node, kind):
            return self.node
        return self.parent.within(kind) if self.parent else None

    def line(self, columns: Columns) -> Line:
        if self._line is None:
            foldable = self.node.foldable
            mark = (UNFOLDED if self.unfolded else FOLDED) if foldable else "  "
            action = "toggle_fold" if foldable else ""
            indent = Span("  " * (len(self.id) - 1) + mark, Style.MUTED, action)
            self._line = self.node.line(indent, columns)
        return self._line


class Outline:
    """The rows of one tab, with the cursor and the scroll position."""

    def __init__(self, *, follows_top: bool = False) -> None:
        """With `follows_top`, a cursor on the first row moves to any new first row."""
        self.rows: list[Row] = []
        self.cursor: int | None = None
        self.top = 0
        self.sort = Sort.TROUBLE
        self.reversed: tuple[type[Node], ...] = ()
        """Nodes of these kinds are listed backwards. They must come last among their siblings."""
        self.row_filter = RowFilter("")
        self.marks: set[Hashable] = set()
        """These are the keys of the marked roots."""
        self._follows_top = follows_top
        self._roots: Sequence[Node] = ()
        self._selected: Id = ()
        self._revealed: Id = ()
        self._folds: dict[Id, bool] = {}
        self._level = WITH_MUCH_ROOM
        self._level_chosen = False

    @property
    def selected(self) -> Row | None:
        return None if self.cursor is None else self.rows[self.cursor]

    @property
    def filter(self) -> str:
        return self.row_filter.text

    def marked(self, kind: type[N]) -> list[N]:
        """Returns the marked roots of that kind, including any that the filter hides."""
        return [node for node in self._roots if node.key in self.marks and isinstance(node, kind)]

    def toggle_mark(self) -> None:
        """Marks or unmarks the root of the selected row, and selects the next root."""
        if self.cursor is not None:
            root = self.rows[self.cursor].id[0]
            self.marks ^= {root}
            below = range(self.cursor, len(self.rows))
            self.select(next((at for at in below if self.rows[at].id[0] != root), None))

    def show(self, roots: Sequence[Node], height: int) -> None:
        """Replaces the nodes, and unfolds what fits unless the user has folded or filtered."""
        if self._follows_top and self.cursor == self._nearest(0, 1):
            self._selected, self.cursor = (), None
        self._roots = roots
        rows = self._flatten()
        while len(rows) > height and self._level > ALWAYS and self._is_untouched():
            self._level -= 1
            rows = self._flatten()
        while len(rows) <= height - SLACK and self._level < WITH_MUCH_ROOM and self._is_untouched():
            self._level += 1
            if len(deeper := self._flatten()) > height - SLACK:
                self._level -= 1
                break
            rows = deeper
        self._set_rows(rows)

    def move(self, lines: int) -> None:
        if self.cursor is not None:
            index = max(0, min(self.cursor + lines, len(self.rows) - 1))
            self.select(self._nearest(index, 1 if lines > 0 else -1))

    def select(self, index: int | None) -> None:
        if index is None or not 0 <= index < len(self.rows):
            return
        self.cursor = self._nearest(index, -1)
        row = self.selected
        self._selected = row.id if row else ()
        # The ancestors are pinned open, so that no update folds the selected row away.
        while row and row.parent:
            row = row.parent
            self._folds[row.id] = True

    def select_id(self, id: Id) -> None:
        self._selected = id
        self._set_rows(self.rows)

    def reveal(self, id: Id) -> None:
        """Unfolds the node with this id and its ancestors, and selects that node.

        This is no fold by the user, so the outline goes on choosing how far other nodes unfold.
        """
        self._revealed = self._selected = id
        self._set_rows(self._flatten())

    def fold(self, unfolded: bool | None = None) -> None:
        """Unfolds or folds the selected node, or with None toggles it.

        If the node is in that state already, the cursor moves to its first child or to its parent.
        """
        if (row := self.selected) is None:
            return
        if row.node.foldable and unfolded != row.unfolded:
            self._folds[row.id] = not row.unfolded
            self._set_rows(self._flatten())
        elif unfolded is False and row.parent:
            self.select_id(row.parent.id)
        elif unfolded and row.node.foldable:
            self.move(1)

    def fold_all(self, unfolded: bool) -> None:
        self._folds.clear()
        self._level, self._level_chosen = (ON_REQUEST if unfolded else -1), True
        self._set_rows(self._flatten())

    def set_order(self, sort: Sort, reversed: tuple[type[Node], ...]) -> None:
        """Sets the order, which takes effect when the nodes are next built and shown."""
        self.sort, self.reversed = sort, reversed

    def search(self, text: str) -> None:
        """Sets the filter. If that hides the selected row, the cursor goes to the first row."""
        self.row_filter, self.cursor = RowFilter(text), None
        self._set_rows(self._flatten())

    def select_first(self, is_wanted: Callable[[Node], object]) -> None:
        """Selects the first wanted row, if there is one. This unfolds nothing and pins nothing."""
        if row := next((row for row in self.rows if row.selectable and is_wanted(row.node)), None):
            self.select_id(row.id)

    def show_what_follows(self, height: int) -> None:
        """Scrolls the cursor near the top, so that the rows below it are in view."""
        self.top = max(min((self.cursor or 0) - 1, len(self.rows) - height), 0)

    def in_view(self, height: int) -> list[Row]:
        """Returns the visible rows, after scrolling just enough to keep the cursor among them."""
        if self.cursor is not None:
            self.top = min(max(self.top, self.cursor - height + 2), self.cursor - 1)
        self.top = max(0, min(self.top, len(self.rows) - height))
        rows = self.rows[self.top : self.top + max(height, 0)]
        if self.top and len(rows) > 2:
            passed = (row for row in self.rows[: self.top] if isinstance(row.node, Heading))
            rows[0] = next(passed, rows[0])
        return rows

    def _is_untouched(self) -> bool:
        return not (self._level_chosen or self._folds or self.filter)

    def _flatten(self) -> list[Row]:
        return self.row_filter.within_time(self._matching_rows)

    def _matching_rows(self) -> list[Row]:
        rows: list[Row] = []

        def add(nodes: Sequence[Node], parent: Row | None, wanted: RowFilter | None) -> None:
            if self.reversed:
                turned = [node for node in nodes if isinstance(node, self.reversed)]
                nodes = [*nodes[: len(nodes) - len(turned)], *reversed(turned)]
            for node in nodes:
                id = (*parent.id, node.key) if parent else (node.key,)
                # A matching node shows all its children. An ancestor of a match is unfolded, and
                # shows only the children that lead to matches.
                is_match = not wanted or wanted.matches(node.search_text())
                unmet = None if is_match or isinstance(node, Heading) else wanted
                if unmet and not _has_match_below(node, unmet):
                    continue
                by_default = node.unfolds <= self._level or id == self._revealed[: len(id)]
                unfolded = self._folds.get(id, by_default) or bool(unmet)
                row = Row(id, node, parent, unfolded and node.foldable)
                rows.append(row)
                if row.unfolded:
                    add(node.children(), row, unmet)

        add(self._roots, None, self.row_filter if self.filter else None)
        return rows

    def _set_rows(self, rows: list[Row]) -> None:
        """Takes new rows, and finds the selected id, or its nearest ancestor, or a neighbour."""
        before = min(self.cursor or 0, len(rows) - 1)
        self.rows, self.cursor, depth = rows, None, 0
        for index, row in enumerate(rows):
            if len(row.id) > depth and row.id == self._selected[: len(row.id)] and row.selectable:
                self.cursor, depth = index, len(row.id)
        if self.cursor is None:
            self.cursor = self._nearest(max(before, 0), 1)
        if self.cursor is not None:
            self._selected = rows[self.cursor].id

    def _nearest(self, index: int, direction: int) -> int | None:
        """Returns the first selectable row from `index` in `direction`, or else the other way."""
        down, up = range(index, len(self.rows)), range(min(index, len(self.rows) - 1), -1, -1)
        indexes = chain(down, up) if direction > 0 else chain(up, down)
        return next((at for at in indexes if self.rows[at].selectable), None)


def _has_match_below(node: Node, wanted: RowFilter) -> bool:
    return any(
        wanted.matches(child.search_text()) or _has_match_below(child, wanted)
        for child in node.children()
    )
