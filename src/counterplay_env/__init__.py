"""The environment `counterplay-env`. verifiers finds a plug-in only as a package of its own."""

from counterplay.interop.verifiers import LocalEnv, OneReply, SourceTaskset

__all__ = ["LocalEnv", "OneReply", "SourceTaskset"]
