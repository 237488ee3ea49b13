"""The policy engine: decides whether a call passes, needs approval or is blocked."""
