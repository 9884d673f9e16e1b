"""The web pages: static files that use the HTTP API as any other client does."""
