"""Benchmarks of notifyd beside its peers, on loopback. See README.md."""
