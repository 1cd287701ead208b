"""What callers ask for: sending, cancelling, replaying, and changes to users."""
