"""Runs queued jobs. It is the only package that knows the handler of every kind of job."""
