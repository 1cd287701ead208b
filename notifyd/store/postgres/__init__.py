"""PostgreSQL behind the same verbs, for several nodes. Imported only when `server.database` is set."""
