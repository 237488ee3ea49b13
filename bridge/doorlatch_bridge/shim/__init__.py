"""The program that AI apps launch in place of a server. It imports only the standard library."""
