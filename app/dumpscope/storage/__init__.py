"""Listing, opening and identifying files, confined to the roots."""
