"""Checking and applying inputs. A bad one is rejected before it changes anything."""
