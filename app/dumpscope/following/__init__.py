"""What the server does by itself: registering dumps, following live ones, and expiring old records."""
