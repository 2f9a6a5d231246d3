"""The former home of `find_python`."""

from webhook_inbox.tools.project.bundle.commands import find_python as find

__all__ = ["find"]
