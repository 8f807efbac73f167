"""File access for dumps: listing, opening and identifying files, confined to the roots."""
