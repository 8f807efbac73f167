"""The vocabulary as typed records, shared by server and client."""
