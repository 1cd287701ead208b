"""Looking after an installation for years: alerts, reload, backup and restore, retention and privacy."""
