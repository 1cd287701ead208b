"""Looking after an installation: alerts, reload, restore, the archive, and being one node of several."""
