"""Doorlatch's front ends: the GUI, the terminal and the command line."""
