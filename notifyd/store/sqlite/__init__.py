"""SQLite, the default store: one file, one writer."""
