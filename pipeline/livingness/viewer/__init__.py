"""The map viewer: a loopback web server for one store, and the page that it serves."""

from livingness.viewer.server import Viewer

__all__ = ["Viewer"]
