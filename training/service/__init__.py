"""The processes that a server talks to, and their messages."""
