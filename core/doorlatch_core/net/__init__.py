"""Network address checks and HTTP client set-up."""
