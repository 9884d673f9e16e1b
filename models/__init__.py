"""The science: files in, tables out. Knows nothing of HTTP, SQL or Celery."""
