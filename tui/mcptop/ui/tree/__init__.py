"""What each tab lists, as a tree of nodes that draw themselves only when on screen."""
