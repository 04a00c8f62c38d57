"""Moved to `counterplay.tasks.splits`."""

from counterplay.tasks.splits import fingerprint as fingerprint
