"""The programs that notifyd is compared with, and how each is started."""
