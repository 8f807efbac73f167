"""The server's background work: registering dumps, following live ones, and expiring old records."""
