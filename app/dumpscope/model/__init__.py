"""The API's requests and responses as typed records, shared by server and client."""
