"""Whether memory stays flat while work passes through."""
