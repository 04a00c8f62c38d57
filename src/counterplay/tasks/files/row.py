"""Moved to `counterplay.tasks.files`."""

from counterplay.tasks.files import Fields as Fields
